# saltgate rules apply -f rules.yaml
rules:
  # These run any command or any other function, so a rule about functions must name them too.
  - name: no-wide-shell
    when: {fun: ['cmd.*', 'module.*', 'state.single', 'state.high', 'state.low', 'state.template*', 'schedule.*'], more_than: 50}
    then: deny

  # On the master these run a function on any minion, and rules do not see which.
  - name: no-detours
    when: {client: runner, fun: ['salt.cmd', 'salt.execute']}
    then: deny

  - name: weekend-freeze
    when:
      fun: ['state.*', 'pkg.*', 'system.*']
      tgt: 'G@env:prod'
      during:
        - {days: fri, from: '16:00', timezone: Europe/Berlin}
        - {days: [sat, sun], timezone: Europe/Berlin}
    unless: {user: 'local:oncall'}
    then: deny

  - name: go-slowly
    when: {fun: ['pkg.upgrade', 'system.reboot']}
    then: {max_batch: '10%'}
