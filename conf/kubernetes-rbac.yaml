# All that clues needs in Kubernetes:  clues files kubernetes-rbac.yaml | kubectl apply -f -
# It can change nodes, and nothing else. It cannot delete or evict a pod, nor read a secret.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clues
  namespace: kube-system
---
# A token that does not expire, for a daemon that runs outside the cluster.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: clues-token
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: clues
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clues
rules:
  # patch sets and lifts our taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # Namespaces have labels that a pod's affinity can select by.
  - apiGroups: [""]
    resources: [pods, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clues
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: clues
subjects:
  - kind: ServiceAccount
    name: clues
    namespace: kube-system
---
# After a short suspend or maintenance, only its lease shows that a node is back.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clues
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clues
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: clues
subjects:
  - kind: ServiceAccount
    name: clues
    namespace: kube-system
