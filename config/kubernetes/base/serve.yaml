# Answers DApps. Its pods keep nothing, so add as many as are needed.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fuelcast-serve
  labels: { app.kubernetes.io/name: fuelcast-serve }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: fuelcast-serve }
  template:
    metadata:
      labels: { app.kubernetes.io/name: fuelcast-serve }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: fuelcast
          image: fuelcast
          args: [serve]
          envFrom:
            # NATS_URL, and a login that can only read with its NATS_INBOX_PREFIX. These pods face the public, so they
            # never get the publisher's secret, which has the node's credentials and keys that can write the archive.
            - secretRef: { name: fuelcast-serve }
          env:
            - name: API_VERSION
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['fuelcast/api-version']" }
            - { name: HTTP_ADDR, value: "0.0.0.0:8080" }
            - { name: SERVE_ADDR, value: "0.0.0.0:8090" }
            - { name: LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: api, containerPort: 8090 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
# For an Ingress, which also ends TLS.
apiVersion: v1
kind: Service
metadata:
  name: fuelcast-serve
  labels: { app.kubernetes.io/name: fuelcast-serve }
spec:
  selector: { app.kubernetes.io/name: fuelcast-serve }
  ports:
    - { name: api, port: 8090, targetPort: api }
