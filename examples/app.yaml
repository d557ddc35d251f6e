# A stack for a pipeline. Each apply takes the hosts out of the load balancer, deploys, checks, and puts them back.
#
#   saltgate stack apply -f examples/app.yaml -p root=/srv/app -p version=2
parameters:
  root: {pattern: '/.+', description: A folder that does not exist yet. A delete removes it whole.}
  version: {pattern: '[0-9a-z.]+'}
resources:
  folder:
    create: {tgt: 'web*', fun: file.mkdir, arg: [{get_param: root}]}
    delete: {tgt: 'web*', fun: file.remove, arg: [{get_param: root}]}
  drain:
    description: The load balancer's health check fails while this file is there.
    depends_on: [folder]
    always: true
    create: {tgt: 'web*', fun: file.touch, arg: [&flag {list_join: [/, [{get_param: root}, DRAINED]]}]}
  release:
    depends_on: [drain]
    create: &deploy
      tgt: 'web*'
      fun: file.write
      arg: [{list_join: [/, [{get_param: root}, VERSION]]}, {get_param: version}]
    update: *deploy
  check:
    depends_on: [release]
    create:
      tgt: 'web*'
      fun: cmd.run
      arg: [cat VERSION]
      kwarg: {cwd: {get_param: root}}
      expect: {get_param: version}
  undrain:
    depends_on: [check]
    always: true
    create: {tgt: 'web*', fun: file.remove, arg: [*flag]}
