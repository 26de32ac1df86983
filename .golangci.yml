version: "2"
linters:
  default: standard
  enable: [errorlint, misspell, revive, unconvert, unparam, usetesting]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    rules:
      - linters: [errcheck]
        source: "defer .*\\.Close\\("
formatters:
  enable: [gofmt]
run:
  allow-parallel-runners: true
