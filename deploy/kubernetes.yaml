# One broker with its private Redis. docs/deploying.md says how to apply it, and which Secret it needs.

apiVersion: v1
kind: ConfigMap
metadata:
  name: redmq
data:
  redmq.toml: |
    log-format = "json"
    definitions = "definitions.json"
  definitions.json: |
    {"vhosts": [{"name": "/"}]}
---
apiVersion: v1
kind: Service
metadata:
  name: redmq
spec:
  selector:
    app.kubernetes.io/name: redmq
  ports:
    - {name: native, port: 6672, targetPort: native}
    - {name: amqp, port: 5672, targetPort: amqp}
    - {name: http, port: 15672, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redmq
spec:
  # A second replica would be a separate broker with other messages. Several brokers need a Redis of your own.
  replicas: 1
  serviceName: redmq
  selector:
    matchLabels:
      app.kubernetes.io/name: redmq
  template:
    metadata:
      labels:
        app.kubernetes.io/name: redmq
    spec:
      # Otherwise a Service named redmq-amqp would set REDMQ_AMQP_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redmq
          # Build deploy/Containerfile, push it, and name it here.
          image: redmq
          imagePullPolicy: IfNotPresent
          args: [serve, --config, /etc/redmq/redmq.toml]
          env:
            # The volume's own root belongs to root, so the server makes a folder in it that is its own.
            - {name: REDMQ_DATA_DIR, value: /data/redmq}
            - name: REDMQ_ADMIN_USER
              valueFrom:
                secretKeyRef: {name: redmq, key: user}
            - name: REDMQ_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: redmq, key: password}
          ports:
            - {name: native, containerPort: 6672}
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            # The private Redis is given a quarter of this.
            limits: {memory: 1Gi}
          # Redis loads its data first.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/redmq, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: redmq}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
