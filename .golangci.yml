version: "2"
run:
  build-tags: [bench, clone, cluster]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nolintlint, revive, unconvert, usetesting]
  settings:
    depguard:
      rules:
        pure:
          files: ["**/canon/**", "**/policy/**", "**/store/**", "**/filter/*.go"]
          deny:
            - {pkg: github.com/envoyproxy, desc: Envoy's types stay in the hosts}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
