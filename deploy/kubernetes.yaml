# A hub. Set the image and the services, and make the Secret from what `zipwire hub` wrote:
#   kubectl create secret generic zipwire-tls --from-file=certs/{hub.pem,hub.key,hub-ca.pem,hub-revoked.pem}
apiVersion: v1
kind: ConfigMap
metadata:
  name: zipwire
data:
  # After a change: kubectl rollout restart deployment/zipwire
  config.toml: |
    # With no CPU limit, the default would be every core of the node.
    threads = 2
    drain = "20s"

    [admin]
    listen = "0.0.0.0:9553"

    [[tunnel]]
    name = "sites"
    listen = "0.0.0.0:7443"

    [tunnel.tls]
    cert = "/etc/zipwire-tls/hub.pem"
    key = "/etc/zipwire-tls/hub.key"
    client_ca = "/etc/zipwire-tls/hub-ca.pem"
    client_crl = "/etc/zipwire-tls/hub-revoked.pem"

    [[port]]
    name = "mqtt"
    tunnel = "sites"
    protocol = "mqtt"
    broker.address = "broker:1883"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: zipwire
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: zipwire }
  template:
    metadata:
      labels: { app.kubernetes.io/name: zipwire }
    spec:
      # Keep this above the preStop sleep, plus `drain`, plus 5 s.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: zipwire
          image: zipwire:0.3.0
          ports:
            - { name: sites, containerPort: 7443 }
            - { name: admin, containerPort: 9553 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          lifecycle:
            # SIGTERM closes the ports at once, so the Service must stop using this pod first.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
          # Whole folders, since a subPath mount never sees a renewed certificate.
          volumeMounts:
            - { name: config, mountPath: /etc/zipwire, readOnly: true }
            - { name: tls, mountPath: /etc/zipwire-tls, readOnly: true }
            - { name: state, mountPath: /var/lib/zipwire }
      volumes:
        - name: state
          emptyDir: {}
        - name: config
          configMap: { name: zipwire }
        - name: tls
          secret: { secretName: zipwire-tls, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata:
  name: zipwire
spec:
  type: LoadBalancer
  # No affinity is needed: a pod forwards a resuming link to the one that has its tunnel.
  # A NetworkPolicy must let the pods reach each other on port 7443.
  externalTrafficPolicy: Local
  selector: { app.kubernetes.io/name: zipwire }
  # The admin port has no authentication, so it is left out. Scrape the pods.
  ports:
    - { name: sites, port: 7443, targetPort: sites }
