# Runs a program as 4 ranks, one in each pod. Put your image and its command below, then:
#
#   kubectl create secret generic tutti --from-literal=secret="$(openssl rand -hex 32)"
#   kubectl apply -f examples/cluster/job.yaml
#   kubectl logs -l job-name=allreduce
apiVersion: v1
kind: Service
metadata:
  name: ranks
spec:
  clusterIP: None # headless, which gives the first pod the name allreduce-0.ranks
  publishNotReadyAddresses: true
  selector:
    job-name: allreduce
---
apiVersion: batch/v1
kind: Job
metadata:
  name: allreduce
spec:
  completionMode: Indexed # sets JOB_COMPLETION_INDEX, which is the rank
  completions: 4
  parallelism: 4 # all ranks must run at once
  backoffLimit: 0
  template:
    spec:
      subdomain: ranks
      restartPolicy: Never
      containers:
        - name: rank
          image: your-image # such as examples/allreduce, built with CGO_ENABLED=0
          command: ["/allreduce"]
          env:
            - name: WORLD_SIZE # Kubernetes does not pass on completions
              value: "4"
            - name: TUTTI_MASTER
              value: allreduce-0.ranks:29600
            - name: TUTTI_SECRET
              valueFrom:
                secretKeyRef:
                  name: tutti
                  key: secret
