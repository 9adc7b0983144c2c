# Adds a kind that writes down each of its own runs, so that the tests need not take the pipeline's word.
services:
  worker:
    environment:
      JETJOBS_HANDLERS__LEDGER__COMMAND: >-
        ["sh", "-c", "echo $$JETJOBS_JOB_ID $$(uname -n) >>/data/ledger && sleep 0.5"]
    volumes:
      - ledger:/data

volumes:
  ledger:
