# Example Prometheus rules for RedMQ. The thresholds are starting points.
# Every broker reports on the whole group, so `max` keeps the rules right if several are scraped.
groups:
  - name: redmq
    rules:
      - alert: RedMQDown
        expr: up{job="redmq"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: RedMQRedisAway
        expr: redmq_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis does not answer {{ $labels.instance }}, so nothing is sent or delivered."

      - alert: RedMQRedisFilling
        expr: predict_linear(redmq_redis_headroom_bytes[15m], 3600) <= 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: At this rate Redis is full within an hour.

      - alert: RedMQRedisFull
        expr: max(redmq_alarm{alarm="memory"}) == 1
        labels: {severity: critical}
        annotations:
          summary: Redis is nearly full, and sends are refused until readers drain it. The log names the largest channels.

      - alert: RedMQDiskFilling
        expr: predict_linear(redmq_disk_headroom_bytes[15m], 3600) <= 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: At this rate the private Redis's disk is full within an hour.

      - alert: RedMQDiskFull
        expr: max(redmq_alarm{alarm="disk"}) == 1
        labels: {severity: critical}
        annotations:
          summary: The private Redis's disk is nearly full, and sends are refused. Free some room, or drain the channels.

      - alert: RedMQArchiveTroubled
        expr: max(redmq_alarm{alarm="archive"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The archive is slow, full or away, which delays the messages in it. The log has the cause.

      - alert: RedMQSegmentsLost
        expr: max(redmq_alarm{alarm="segments"}) == 1
        labels: {severity: critical}
        annotations:
          summary: A segment of the archive is missing or damaged, and holds up its channel. The log names it.

      - alert: RedMQRedisUnsafe
        expr: max(redmq_alarm{alarm="unsafe_redis"}) == 1
        labels: {severity: critical}
        annotations:
          summary: Redis could lose confirmed messages, so sends are refused. The log says what to change.

      - alert: RedMQRedisEmptied
        expr: max(redmq_alarm{alarm="emptied_redis"}) == 1 or max(increase(redmq_redis_emptied_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: Redis has lost every message, channel and user. Restore it from a backup.

      - alert: RedMQDeadLettersHeldUp
        expr: max(redmq_alarm{alarm="dead_letters"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Dead letters cannot reach their new address. The log names the channel and the cause.

      - alert: RedMQDropping
        expr: max(redmq_alarm{alarm="dropping"}) == 1
        labels: {severity: warning}
        annotations:
          summary: A channel is dropping messages, as its options ask. The log names it.

      - alert: RedMQFailedSends
        expr: max by (vhost) (redmq_failed_messages) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} failed sends wait in redmq.failed in {{ $labels.vhost }}. Read them with `redmq peek`."

      - alert: RedMQBroadcastGaps
        expr: max(increase(redmq_broadcast_gaps_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Listeners may have missed broadcasts.

      - alert: RedMQChannelBehind
        expr: >
          max by (vhost, channel) (redmq_channel_oldest_message_seconds{channel!~".+\\.dead|redmq\\..+"}) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} in {{ $labels.channel }}."

      - alert: RedMQMessageStuck
        expr: max by (vhost, channel) (redmq_channel_oldest_in_flight_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "A reader has held a message of {{ $labels.channel }} for {{ $value | humanizeDuration }}."

      - alert: RedMQDeadLetters
        expr: max by (vhost) (redmq_dead_messages) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} dead letters wait in {{ $labels.vhost }}. Read them with `redmq peek`."

      - alert: RedMQUnroutable
        expr: sum(max by (broker) (rate(redmq_messages_unroutable_total[5m]))) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Messages have no destination. Try their address with `redmq explain`.

      - alert: RedMQHandlerFailing
        expr: max by (handler) (rate(redmq_handler_errors_total[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The handler {{ $labels.handler }} is failing sends. `redmq handlers` has its last error."

      - alert: RedMQHandlersDiffer
        expr: count by (handler) (count by (handler, version) (redmq_handler_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Brokers run different versions of the handler {{ $labels.handler }}. `redmq handlers` shows which."

      - alert: RedMQFailedLogins
        expr: sum(max by (broker) (increase(redmq_failed_logins_total[10m]))) > 50
        labels: {severity: warning}
        annotations:
          summary: Many logins are being refused. The log names the users and their addresses.
