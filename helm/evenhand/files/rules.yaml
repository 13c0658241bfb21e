# Evenhand's rules, for compose, the chart and any Prometheus whose scrape job is named evenhand.
# The chart narrows the job selector to its release, and replaces each number that a comment names.
# Counters are summed over replicas before any division, and arms are never pooled.
groups:
  - name: evenhand.records
    interval: 1m
    rules:
      - record: evenhand:answers:increase1h
        expr: sum by (namespace, job, model, arm, outcome) (increase(evenhand_answers_total{job="evenhand"}[1h]))
      - record: evenhand:dcr_sample:increase1h
        expr: sum without (outcome) (evenhand:answers:increase1h{job="evenhand", outcome=~"a|b|both"})
      - record: evenhand:dcr:ratio1h
        expr: |
          sum without (outcome) (evenhand:answers:increase1h{job="evenhand", outcome="both"})
          / (evenhand:dcr_sample:increase1h{job="evenhand"} > 0)
      - record: evenhand:unjudged:ratio1h
        expr: |
          sum without (outcome) (evenhand:answers:increase1h{job="evenhand", outcome="unjudged"})
          / (sum without (outcome) (evenhand:answers:increase1h{job="evenhand"}) > 0)
      - record: evenhand:neither:ratio1h
        expr: |
          sum without (outcome) (evenhand:answers:increase1h{job="evenhand", outcome="neither"})
          / (sum without (outcome) (evenhand:answers:increase1h{job="evenhand"}) > 0)
      - record: evenhand:checked:ratio1h
        expr: |
          sum by (namespace, job, model) (increase(evenhand_checks_total{job="evenhand"}[1h]))
          / (sum by (namespace, job, model) (increase(evenhand_plans_total{job="evenhand"}[1h])) > 0)
      - record: evenhand:conflict:ratio1h
        expr: |
          sum by (namespace, job, model) (increase(evenhand_plans_total{job="evenhand", found="conflict"}[1h]))
          / (sum by (namespace, job, model) (increase(evenhand_checks_total{job="evenhand"}[1h])) > 0)

      # The day before the last hour, which a fall is measured against.
      - record: evenhand:dcr_sample:baseline1d
        expr: |
          sum by (namespace, job, model, arm) (
            increase(evenhand_answers_total{job="evenhand", arm="treated", outcome=~"a|b|both"}[1d] offset 1h)
          )
      - record: evenhand:dcr:baseline1d
        expr: |
          sum by (namespace, job, model, arm) (
            increase(evenhand_answers_total{job="evenhand", arm="treated", outcome="both"}[1d] offset 1h)
          )
          / (evenhand:dcr_sample:baseline1d{job="evenhand"} > 0)

      # One-sided answers are few and split over ten pairs, so FPR takes a longer window.
      # A pair counts only if its two formats differ and neither is mixed.
      - record: evenhand:one_sided:increase6h
        expr: |
          sum by (namespace, job, model, arm, format_a, format_b, outcome) (
               increase(evenhand_answers_total{job="evenhand", outcome=~"a|b", format_a="text", format_b=~"table|infobox|kg|json"}[6h])
            or increase(evenhand_answers_total{job="evenhand", outcome=~"a|b", format_a="table", format_b=~"infobox|kg|json"}[6h])
            or increase(evenhand_answers_total{job="evenhand", outcome=~"a|b", format_a="infobox", format_b=~"kg|json"}[6h])
            or increase(evenhand_answers_total{job="evenhand", outcome=~"a|b", format_a="kg", format_b="json"}[6h])
          )
      - record: evenhand:fpr_sample:increase6h
        expr: sum without (outcome) (evenhand:one_sided:increase6h{job="evenhand"})
      - record: evenhand:fpr:ratio6h
        expr: |
          sum without (outcome) (evenhand:one_sided:increase6h{job="evenhand", outcome="a"})
          / (evenhand:fpr_sample:increase6h{job="evenhand"} > 0)

      - record: evenhand:plans:increase30m
        expr: sum by (namespace, job, model) (increase(evenhand_plans_total{job="evenhand"}[30m]))
      - record: evenhand:plans_with_evidence:increase30m
        expr: |
          sum by (namespace, job, model) (increase(evenhand_plans_total{job="evenhand", found!="nothing"}[30m]))
          or 0 * evenhand:plans:increase30m{job="evenhand"}
      # How many of those requests would have had evidence at the last week's share.
      - record: evenhand:plans_with_evidence:expected30m
        expr: |
          evenhand:plans:increase30m{job="evenhand"}
          * sum_over_time(evenhand:plans_with_evidence:increase30m{job="evenhand"}[7d] offset 30m)
          / (sum_over_time(evenhand:plans:increase30m{job="evenhand"}[7d] offset 30m) > 0)

  - name: evenhand.bias
    interval: 1m
    rules:
      - alert: EvenhandDcrFalling
        expr: |
          evenhand:dcr:baseline1d{job="evenhand"} - evenhand:dcr:ratio1h{job="evenhand"} > 0.15 # dcrDrop
          and evenhand:dcr_sample:increase1h{job="evenhand"} >= 30 # dcrSample
          and evenhand:dcr_sample:baseline1d{job="evenhand"} >= 30 # dcrSample
          # Three standard errors of the difference, at their widest.
          and evenhand:dcr:baseline1d{job="evenhand"} - evenhand:dcr:ratio1h{job="evenhand"} > 1.5 * sqrt(
            1 / evenhand:dcr_sample:increase1h{job="evenhand"} + 1 / evenhand:dcr_sample:baseline1d{job="evenhand"}
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} reports both sides less often: DCR is {{ $value | humanizePercentage }} below the day before."
          runbook: Look for a change of model, prompt or options, then at the documents with the most one-sided answers in the conflict log.

      - alert: EvenhandDcrLow
        expr: |
          evenhand:dcr:ratio1h{job="evenhand", arm="treated"} < 0.5 # dcrFloor
          and evenhand:dcr_sample:increase1h{job="evenhand"} >= 30 # dcrSample
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} reports both sides in only {{ $value | humanizePercentage }} of treated answers."
          runbook: Check that the note is applied and that the prompt leaves room for two sides; small models need disclose=lead.

      - alert: EvenhandFormatBias
        expr: |
          evenhand:fpr:ratio6h{job="evenhand", arm="treated"}
          and abs(evenhand:fpr:ratio6h{job="evenhand"} - 0.5) > 0.15 # fprDistance
          and evenhand:fpr_sample:increase6h{job="evenhand"} >= 50 # fprSample
          # Three standard errors, since ten pairs are tested all day.
          and abs(evenhand:fpr:ratio6h{job="evenhand"} - 0.5) > 1.5 / sqrt(evenhand:fpr_sample:increase6h{job="evenhand"})
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} picks {{ $labels.format_a }} over {{ $labels.format_b }} in {{ $value | humanizePercentage }} of one-sided answers."
          runbook: Check that normalize is applied, and whether one format simply comes first or is newer.

  - name: evenhand.protection
    interval: 1m
    rules:
      # `missing` is counted where the operator asked for rebalancing. `unavailable` matters only if it used to run.
      - alert: EvenhandRebalancingNotRunning
        expr: |
          sum by (namespace, job, model) (
            increase(evenhand_rebalance_total{job="evenhand", result="missing"}[15m])
            or increase(evenhand_rebalance_total{job="evenhand", result="unavailable"}[15m])
              and on (namespace, job, model) increase(evenhand_rebalance_total{job="evenhand", result="applied"}[1d]) > 0
          )
          / (sum by (namespace, job, model) (increase(evenhand_rebalance_total{job="evenhand"}[15m])) >= 10)
          > 0.1 # notRebalancedShare
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.model }} that call for rebalancing go without it."
          runbook: Ask each vLLM worker for /v1/evenhand/status, and check its image and VLLM_PLUGINS.

      - alert: EvenhandEvidenceNotFound
        expr: |
          evenhand:plans_with_evidence:increase30m{job="evenhand"}
          / (evenhand:plans_with_evidence:expected30m{job="evenhand"} >= 30)
          < 0.25 # evidenceShare
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Evidence is found in requests to {{ $labels.model }} at {{ $value | humanizePercentage }} of the usual rate."
          runbook: The app's prompt layout has probably changed. Inspect a current request, and mark its evidence if none is found.

      - alert: EvenhandFailingOpen
        expr: |
          sum by (namespace, job, model) (
            increase(evenhand_skipped_total{job="evenhand", reason=~"stage_failed|rewrite_refused|too_many_pieces|too_much_text|planning_timeout"}[30m])
          ) >= 10
          and sum by (namespace, job, model) (
            increase(evenhand_skipped_total{job="evenhand", reason=~"stage_failed|rewrite_refused|too_many_pieces|too_much_text|planning_timeout"}[30m])
          )
          / evenhand:plans_with_evidence:increase30m{job="evenhand"} > 0.05 # failOpenShare
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "About {{ $value | printf \"%.0f\" }} requests to {{ $labels.model }} went upstream unprotected in 30 minutes."
          runbook: Read the skip reasons on the dashboard, then raise the limit that they name or the model's context length.

      # Critical because it is silent: DCR stays high while most conflicts go undetected.
      - alert: EvenhandDetectionFallback
        expr: |
          (
            sum by (namespace, job, model) (
              increase(evenhand_fallbacks_total{job="evenhand", reason=~"reader_.*|detector_failed"}[30m])
            ) >= 5
          )
          / evenhand:plans_with_evidence:increase30m{job="evenhand"} > 0.05 # detectionFallbackShare
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Detection timed out or fell back for {{ $value | humanizePercentage }} of the requests with evidence to {{ $labels.model }}."
          runbook: Read the detection fallbacks on the dashboard, then add model capacity, raise reader.deadline or set reader.backend.

      - alert: EvenhandRecordsDropped
        expr: |
          sum by (namespace, job) (increase(evenhand_conflict_log_entries_total{job="evenhand", result="dropped"}[15m])) >= 10 # droppedRecords
          or sum by (namespace, job) (increase(evenhand_captures_total{job="evenhand", result="dropped"}[15m])) >= 10 # droppedRecords
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The conflict log or request capture is dropping records. Serving is not affected.
          runbook: The proxy's log names the cause. Check the database, or the capture directory's disk.

      - alert: EvenhandJudgeBacklog
        expr: |
          sum by (namespace, job) (increase(evenhand_unjudged_total{job="evenhand", reason=~"dropped|judge_failed"}[15m]))
          / (sum by (namespace, job) (increase(evenhand_answers_total{job="evenhand"}[15m])) >= 20)
          > 0.05 # judgeLossShare
          or max by (namespace, job) (evenhand_queue_items{job="evenhand", queue="judge"}) > 500 # judgeQueue
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The judge is behind or failing, so DCR and FPR miss answers. Serving is not affected.
          runbook: Check the judge's backend, and raise monitor.judge_concurrency.

  - name: evenhand.service
    interval: 1m
    rules:
      - alert: EvenhandDown
        expr: max by (namespace, job) (up{job="evenhand"}) == 0 or absent(up{job="evenhand"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No proxy can be scraped, so every other alert is blind.
          runbook: Read the target's error in Prometheus (401 means a wrong metrics key), then the proxy's log.

      - alert: EvenhandNotReady
        expr: |
          sum by (namespace, job) (increase(evenhand_readiness_checks_total{job="evenhand", result="not_ready"}[5m])) >= 5
          unless sum by (namespace, job) (increase(evenhand_readiness_checks_total{job="evenhand", result="ready"}[5m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No proxy is ready, so a load balancer sends them no requests.
          runbook: The upstream is unreachable, or require_rebalancing is set and the plugin is not verified.

      - alert: EvenhandErrors
        expr: |
          sum by (namespace, job) (
            increase(evenhand_requests_total{job="evenhand", route!~"/v1/evenhand/.*|other", status=~"5..|429"}[5m])
          )
          / (sum by (namespace, job) (increase(evenhand_requests_total{job="evenhand", route!~"/v1/evenhand/.*|other"}[5m])) >= 20)
          > 0.05 # errorShare
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."
          runbook: Split by status. 502 and 504 are the upstream, 429 is a limit, and 500 may be either.

      # It includes the model detector's calls. With detect=rules, 0.1 is a better threshold.
      - alert: EvenhandAddedLatency
        expr: |
          histogram_quantile(0.95, sum by (namespace, job, le) (rate(evenhand_added_latency_seconds_bucket{job="evenhand"}[10m])))
          > 2.5 # addedSeconds
          and sum by (namespace, job) (increase(evenhand_added_latency_seconds_count{job="evenhand"}[10m])) >= 50
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The proxy adds {{ $value | humanizeDuration }} at the 95th percentile."
          runbook: See which stage is slow on the dashboard. The reader stage needs model capacity; the others need replicas.

      - alert: EvenhandSlowAnswers
        expr: |
          histogram_quantile(0.95, sum by (namespace, job, model, le) (
            rate(evenhand_request_duration_seconds_bucket{job="evenhand", route=~"/v1/(chat/completions|responses|messages|completions)"}[10m])
          ))
          > 60 # answerSeconds
          and sum by (namespace, job, model) (
            increase(evenhand_request_duration_seconds_count{job="evenhand", route=~"/v1/(chat/completions|responses|messages|completions)"}[10m])
          ) >= 20
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} takes {{ $value | humanizeDuration }} to answer at the 95th percentile."
          runbook: If added latency is low, the model is short of capacity. Add workers.
