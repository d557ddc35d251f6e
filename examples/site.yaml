# A bare template. It writes two files side by side, one with a password that shows nowhere, and undoes all if a step
# fails.
#
#   saltgate stack create site -f examples/site.yaml -p minion=web1 -p root=/srv/site -p password=correct-horse --wait
description: A folder with a page and its settings.
rollback: true
parameters:
  minion: {type: string}
  root: {type: string, description: An absolute path that does not exist yet. A delete removes it whole.}
  stage: {type: string, default: test, allowed_values: [test, live]}
  password: {type: string, hidden: true}
resources:
  folder:
    create: {tgt: {get_param: minion}, fun: file.mkdir, arg: [{get_param: root}]}
    delete: {tgt: {get_param: minion}, fun: file.remove, arg: [{get_param: root}]}
  page:
    depends_on: [folder]
    create:
      tgt: {get_param: minion}
      fun: file.write
      arg:
        - list_join: [/, [{get_param: root}, index.html]]
        - list_join: [" ", [Welcome to the, {get_param: stage}, site]]
  settings:
    depends_on: [folder]
    create:
      tgt: {get_param: minion}
      fun: file.write
      arg:
        - list_join: [/, [{get_param: root}, site.env]]
        - list_join: ["=", [PASSWORD, {get_param: password}]]
  check:
    depends_on: [page, settings]
    create: {tgt: {get_param: minion}, fun: cmd.run, arg: [cat site.env], kwarg: {cwd: {get_param: root}}, timeout: 60}
outputs:
  settings: {get_attr: [check, {get_param: minion}]}
