description: Restart a service on one web server
parameters:
  host: {pattern: 'web[0-9]+'}
  service: {allowed_values: [nginx, php-fpm], default: nginx}
call:
  tgt: {get_param: host}
  fun: service.restart
  arg: [{get_param: service}]
