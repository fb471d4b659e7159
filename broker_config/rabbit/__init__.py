"""RabbitMQ as the broker.

RabbitMQ sends a message again whenever a connection closes, and can neither find nor withdraw one. So a message is
only an offer of work. Whether its attempt starts is decided in the logbook, which lives in the result backend, and
a second copy of a message does no harm.
"""
