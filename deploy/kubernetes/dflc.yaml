# Four nodes. For N, set `replicas` to N and `maxUnavailable` to F = (N - 1) // 3.
#
# No Secret holds the keys, as every pod of a StatefulSet would mount the same one. Each home is
# copied once into its pod's own volume, and no pod has a token for the API.
apiVersion: v1
kind: Service
metadata: {name: dflc}
spec:
  clusterIP: None
  # A node is ready only once it has found its peers.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: dflc}
  ports:
    - {name: peers, port: 7400}
    - {name: http, port: 7401}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: dflc}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: dflc}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: dflc}
spec:
  serviceName: dflc
  replicas: 4
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: dflc}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dflc}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7401"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: dflc}
      initContainers:
        - name: wait-for-home
          image: dflc
          imagePullPolicy: IfNotPresent
          command: [sh, -c, "until [ -d /srv/dflc/home ]; do sleep 1; done"]
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: data, mountPath: /srv/dflc}
            - {name: scratch, mountPath: /tmp}
            - {name: memory, mountPath: /dev/shm}
      containers:
        - name: dflc
          image: dflc
          imagePullPolicy: IfNotPresent
          command: [dflc, run, /srv/dflc/home]
          env:
            - name: DFLC_HTTP_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: DFLC_HTTP_PORT, value: "7401"}
            - {name: DFLC_LISTEN, value: "$(DFLC_HTTP_HOST):7400"}  # in brackets, on IPv6
            - name: DFLC_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - {name: DFLC_LOG_FORMAT, value: json}
          ports:
            - {name: peers, containerPort: 7400}
            - {name: http, containerPort: 7401}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          # The first start may download a data set.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 240
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: memory, emptyDir: {medium: Memory}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
