# saltgate rules apply -f rules.yaml
rules:
  - name: no-wide-shell
    when: {fun: 'cmd.*', more_than: 50}
    then: deny

  - name: weekend-freeze
    when:
      fun: ['state.*', 'pkg.*', 'system.*']
      tgt: 'G@env:prod'
      test: false
      during:
        - {days: fri, from: '16:00', timezone: Europe/Berlin}
        - {days: [sat, sun], timezone: Europe/Berlin}
    unless: {user: 'local:oncall'}
    then: deny

  - name: go-slowly
    when: {fun: ['pkg.upgrade', 'system.reboot']}
    then: {max_batch: '10%'}
