description: Test the highstate, so that the fleet's health is fresh
call: {tgt: '*', fun: state.apply, kwarg: {test: true}, batch: 25%}
schedule: {cron: '30 2 * * *', timezone: Europe/Berlin, catch_up: 7200}
