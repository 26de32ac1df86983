# Every field of the presets file. Later releases must read this file unchanged.
session:
  idle: 20m
  lifetime: 9h
captcha: 2m
config:
  refresh_ahead: 25%
  stale_if_error: 1h
hot:
  lifetime: 1d12h
  jitter: 0.05
closing-prices:
  daily: 17:30
  zone: Europe/Paris
offer:
  until: 2033-06-01T12:00:00-04:00
notice:
  until: 2000000000
currencies: forever
