version: "2"

run:
  build-tags: [deploy, bench, peers, e2e]
  allow-parallel-runners: true

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gochecknoinits, gocritic, misspell, nilerr, revive, unconvert, unparam]
  settings:
    # The allowed import directions, which docs/architecture.md explains. Each pkg is a prefix. With list-mode lax,
    # a longer prefix in allow overrides one in deny. tests/lint checks that the rules match the tree.
    depguard:
      rules:
        util-has-no-dependencies:
          files: ["**/shared/util/**"]
          list-mode: lax
          allow: [github.com/nodemedic/nodemedic/shared/util]
          deny:
            - {pkg: github.com/nodemedic/nodemedic/shared/, desc: util must not import other shared packages}
        clients-contain-no-policy:
          files: ["**/shared/client/**", "!**/shared/client/aws/deployment/**"]
          list-mode: lax
          allow:
            - github.com/nodemedic/nodemedic/shared/client
            - github.com/nodemedic/nodemedic/shared/cluster/instance
            - github.com/nodemedic/nodemedic/shared/util
          deny:
            - {pkg: github.com/nodemedic/nodemedic/shared/, desc: a client must not depend on jobs or cluster rules}
        assessments-import-no-repairs:
          files:
            - "**/shared/cluster/**"
            - "**/shared/doctor/**"
            - "**/shared/drain/{predict,state,surge}/**"
            - "**/shared/nodeclass/*.go"
            - "**/shared/nodeclass/{ami,heal,plan,terminating}/**"
            - "**/shared/nodeclass/startuptaint/*.go"
          list-mode: lax
          allow:
            - github.com/nodemedic/nodemedic/shared/drain/predict
            - github.com/nodemedic/nodemedic/shared/drain/state
            - github.com/nodemedic/nodemedic/shared/drain/surge
          deny:
            - {pkg: github.com/nodemedic/nodemedic/shared/drain, desc: an assessment must not import a repair}
            - {pkg: github.com/nodemedic/nodemedic/shared/fence, desc: an assessment must not import a repair}
            - {pkg: github.com/nodemedic/nodemedic/shared/nodeclass/apply, desc: an assessment must not import a repair}
            - {pkg: github.com/nodemedic/nodemedic/shared/nodeclass/repair, desc: an assessment must not import a repair}
            - {pkg: github.com/nodemedic/nodemedic/shared/nodeclass/rescue, desc: an assessment must not import a repair}
            - {pkg: github.com/nodemedic/nodemedic/shared/nodeclass/startuptaint/repair, desc: an assessment must not import a repair}
            - {pkg: github.com/nodemedic/nodemedic/shared/reap, desc: an assessment must not import a repair}
        only-the-handler-imports-lambda:
          files: ["**/shared/**", "**/functions/nodemedic/**", "!**/shared/job/lambda/**"]
          deny:
            - {pkg: github.com/nodemedic/nodemedic/shared/job/lambda, desc: a job must also run in the CLI}
            - {pkg: github.com/aws/aws-lambda-go, desc: a job must also run in the CLI}
        only-clients-call-apis:
          files: ["**/shared/**", "!**/shared/client/aws/**", "!**/shared/client/kube/**"]
          deny:
            - {pkg: github.com/aws/aws-sdk-go-v2/service, desc: AWS calls belong in shared/client/aws}
            - {pkg: k8s.io/client-go/rest, desc: Kubernetes calls belong in shared/client/kube}
        only-main-packages-import-the-registry:
          files: ["**/shared/**", "!$test"]
          deny:
            - {pkg: github.com/nodemedic/nodemedic/shared/job/registry, desc: only main packages and tests may import the registry}
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-naming
        - name: waitgroup-by-value
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: tests/testbed/fakeaws/, linters: [gochecknoinits]}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/nodemedic/nodemedic]
