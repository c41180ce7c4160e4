# A GPU for each node: kubectl patch statefulset dflc --patch-file gpu.yaml
spec:
  template:
    spec:
      containers:
        - name: dflc
          resources:
            limits: {nvidia.com/gpu: 1}
