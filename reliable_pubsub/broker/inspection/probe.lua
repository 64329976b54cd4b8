-- Does nothing. Redis refuses it, unrun, whenever it would refuse a message.
return 1
