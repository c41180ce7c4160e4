# A GPU for each node: kubectl patch statefulset dflc --patch-file gpu.yaml
spec:
  template:
    spec:
      containers:
        - name: dflc
          env:
            - {name: DFLC_DEVICE, value: cuda}  # stop, rather than train on the CPU
          resources:
            limits: {nvidia.com/gpu: 1}
