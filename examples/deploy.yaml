# Deploys version 2 behind HAProxy, and goes back to 1 if a host fails. `lb` is the module in examples/_modules.
#
#   saltgate local -f examples/deploy.yaml
tgt: web*
fun: state.apply
arg: [app]
kwarg: {pillar: {version: 2}}
batch: [1, 25%]
order: ['G@canary:true']
max_failures: 0
before:
  - {tgt: lb1, fun: lb.drain, arg: [app, {get_param: minion}]}
  - {tgt: lb1, fun: lb.wait_idle, arg: [app, {get_param: minion}]}
check:
  fun: cmd.run
  arg: ['curl -fsS http://127.0.0.1:{{ grains.app_port }}/health']
  kwarg: {template: jinja}
  timeout: 20
after:
  - {tgt: lb1, fun: lb.enable, arg: [app, {get_param: minion}]}
rollback:
  fun: state.apply
  arg: [app]
  kwarg: {pillar: {version: 1}}
