unit_tests:
  - name: scores_from_0_to_100_are_kept
    model: registrations
    given:
      - input: raw_registrations
        rows:
          - {name: " Ann ", score: 0, city: "rome "}
          - {name: Bo, score: 100, city: Oslo}
          - {name: Cy, score: -1, city: Oslo}
          - {name: Di, score: 101, city: Oslo}
    expect:
      rows:
        - {name: Ann, score: 0, city: ROME}
        - {name: Bo, score: 100, city: OSLO}
