url: https://chat.example.com/hooks/x7k2
tags: [saltgate/minion/*/health]
match: {health: drifted}
format: text
