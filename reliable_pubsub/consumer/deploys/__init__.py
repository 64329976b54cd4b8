"""
Which receivers a message is owed to, while releases come and go.

Redis keeps a register of each service's receivers on a channel. `revision` brings it up to date,
`lineup` says what the releases that are present make of it, and `plan` applies that to one
consumer's messages. Nothing here calls Redis or a receiver.
"""
