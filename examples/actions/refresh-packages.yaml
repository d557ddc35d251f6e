description: List each minion's packages, so that `saltgate packages` is fresh
call: {tgt: '*', fun: pkg.list_pkgs, batch: 25%}
schedule: {cron: '15 3 * * *', catch_up: 86400}
