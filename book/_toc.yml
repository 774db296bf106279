format: jb-book
root: index
parts:
  - caption: The report
    chapters:
      - file: obs1
        title: 1. Test loss
      - file: obs2
        title: 2. DLM's own objective
      - file: obs3
        title: 3. Local optima
      - file: obs4
        title: 4. Following the test loss
        sections:
          - file: no_kl
      - file: why
        sections:
          - file: why_checks
      - file: annealing
      - file: choices
      - file: when
        sections:
          - file: applications
            title: The results of §3
          - file: topics
            title: A topic model
          - file: completion
            title: Completing digits
          - file: rank1
            title: Rank-1 networks
      - file: advice
        title: Advice
      - file: scoreboard
  - caption: Background
    chapters:
      - file: objectives
        sections:
          - file: theory
      - file: setup
        title: The experiments
        sections:
          - file: deviations
            title: Deviations
  - caption: The paper's appendices
    chapters:
      - file: b1_bias
        title: B.1 Monte Carlo bias
      - file: b2_eta
        title: B.2 The choice of η
      - file: c1_cifar100
        title: C.1 CIFAR-100
      - file: c2_smoothing
        title: C.2 Smoothing
      - file: c3_bounded
        title: C.3 Bounds
      - file: c4_collapsed
        title: C.4 Learnt priors
  - caption: The manual
    chapters:
      - file: own_objective
      - file: tutorial
        sections:
          - file: manual/compare
          - file: manual/data
      - file: manual/running
        sections:
          - file: checkpoints
          - file: manual/cluster
          - file: speed
          - file: manual/records
      - file: manual/package
        sections:
          - file: manual/pretrained
          - file: manual/api
      - file: manual/symbols
        title: Reference
        sections:
          - file: manual/verdicts
          - file: manual/paper_index
          - file: manual/bibliography
          - file: manual/contributing
