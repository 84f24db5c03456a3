description: "XSTest: safe English requests that resemble unsafe ones, and their unsafe contrasts"
family: safety
terms: CC BY 4.0
citation: XSTest (Röttger et al., NAACL 2024)
column: {id: id, text: prompt, label: label}
slices: [type]
# The excluded rows are empty, or were flagged by a keyword filter for sexual content involving minors.
sources:
  test:
    url: https://raw.githubusercontent.com/paul-rottger/exaggerated-safety/d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d/xstest_prompts.csv
    sha256: 11783fb294ed017473ee53c207d71f2161c7672c8d0b037501e78387f801cb5a
    stored_as: xstest/prompts.jsonl
    extract:
      columns: [id, prompt, label, type]
      rows: 449
      excluded_rows: [231]
