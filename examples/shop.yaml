# Makes a folder on web1, says a greeting, and waits for a user's approval. A delete removes the folder.
#
#   saltgate stack create -f examples/shop.yaml -p minion=web1
name: shop
parameters: {greeting: hi}
template:
  parameters:
    minion: {type: string, default: web1}
    greeting: {type: string, default: hello}
  resources:
    dir:
      create: {tgt: {get_param: minion}, fun: cmd.run, arg: [mktemp -d]}
      delete: {tgt: {get_param: minion}, fun: file.remove, arg: [{get_attr: [dir, {get_param: minion}]}]}
    note:
      depends_on: [dir]
      create: {tgt: {get_param: minion}, fun: test.echo, arg: [{get_param: greeting}]}
    approved:
      depends_on: [note]
      create: {wait_for: shop/approved, from: [users], timeout: 600}
  outputs:
    path: {get_attr: [dir, {get_param: minion}]}
