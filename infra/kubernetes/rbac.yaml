# What each function may do in the cluster. The deployments map each function's IAM role to its group.
#
# This file works alone. To install it together with the admission policies that narrow it:
#
#   kubectl apply -k infra/kubernetes
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemedic:reaper
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch, delete, create] # create: the placeholder that frees a removed Node's volumes
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, delete]
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list, patch, delete]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, patch] # patch: an annotation records that the detach of a dead node's volume was requested
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get] # determines which pods of a stopped instance can move
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list] # list: finds the local volumes that no pod mounts
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemedic:reaper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodemedic:reaper"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:reaper"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodemedic:reaper
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodemedic:reaper
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodemedic:reaper"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:fencer"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:reaper"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemedic:drainer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, delete, patch] # delete: last call; patch: only what the policy below allows
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # These determine whether a pod can surge, whether its data is local, and whether its workload has recovered.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list] # a planned drain and a lifecycle hook wait for volumes to detach
---
# The right to patch pods would also let the drainer change an image. This policy leaves it two patches: the release of
# a pod from its ReplicaSet, and the restore. It is in this file, before the binding, so that the grant never comes without it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-pod-release
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: nodemedic-drainer
      expression: "'nodemedic:drainer' in request.userInfo.?groups.orValue([])"
  variables:
    - {name: hash, expression: "'pod-template-hash'"}
    - {name: released, expression: "'nodemedic.io/released'"}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - name: changedLabels
      expression: >-
        variables.labels.filter(k, variables.labels[?k] != variables.oldLabels[?k]) +
        variables.oldLabels.filter(k, !(k in variables.labels))
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - name: changedAnnotations
      expression: >-
        variables.annotations.filter(k, variables.annotations[?k] != variables.oldAnnotations[?k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations))
    - {name: owners, expression: "object.metadata.?ownerReferences.orValue([])"}
    - {name: oldOwners, expression: "oldObject.metadata.?ownerReferences.orValue([])"}
    - {name: addedOwners, expression: "variables.owners.filter(o, !(o in variables.oldOwners))"}
    - {name: removedOwners, expression: "variables.oldOwners.filter(o, !(o in variables.owners))"}
    - name: isRelease
      expression: >-
        size(variables.changedLabels) == 0 && variables.hash in variables.labels &&
        size(variables.removedOwners) == 1 && size(variables.addedOwners) == 1 &&
        variables.removedOwners[0].kind == 'ReplicaSet' && variables.removedOwners[0].?controller.orValue(false) &&
        variables.addedOwners.all(o, o.apiVersion == 'apps/v1' && o.kind == 'Deployment' && o.?controller.orValue(false) &&
          variables.removedOwners[0].name == o.name + '-' + variables.labels[variables.hash])
    # Version 0.2.0 released a pod by renaming its hash label, so the restore of such a pod renames the label back.
    - name: restoresHashLabel
      expression: >-
        variables.released in variables.oldLabels && !(variables.released in variables.labels) &&
        variables.labels[?variables.hash] == variables.oldLabels[?variables.released] &&
        variables.changedLabels.all(k, k in [variables.hash, variables.released])
    - name: isRestore
      expression: >-
        (variables.restoresHashLabel ||
          size(variables.changedLabels) == 0 && variables.removedOwners.exists(o, o.?controller.orValue(false))) &&
        variables.removedOwners.all(o, o.kind == 'Deployment') &&
        variables.addedOwners.all(o, o.apiVersion == 'apps/v1' && o.kind == 'ReplicaSet' &&
          variables.removedOwners.exists(d, o.name == d.name + '-' + variables.labels[?variables.hash].orValue('')))
  validations:
    - message: a pod's spec and finalizers may not be changed
      expression: object.spec == oldObject.spec && object.metadata.?finalizers == oldObject.metadata.?finalizers
    - message: only the annotations of a release may be changed
      expression: variables.changedAnnotations.all(k, k in ['nodemedic.io/release', 'karpenter.sh/do-not-disrupt'])
    - message: a pod's controller reference may only move between its ReplicaSet and that ReplicaSet's Deployment
      expression: >-
        variables.isRelease || variables.isRestore ||
        size(variables.changedLabels + variables.changedAnnotations) == 0 && variables.owners == variables.oldOwners
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-pod-release
spec: {policyName: nodemedic-pod-release, validationActions: [Deny]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemedic:drainer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodemedic:drainer"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:drainer"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemedic:nodeclass
rules:
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, patch, create] # never delete
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses/status]
    verbs: [patch] # a heal removes one condition
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list, patch]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch] # patch: removes a stuck startup taint
  - apiGroups: [""]
    resources: [pods]
    verbs: [list] # finds what would block an AMI rollout
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemedic:nodeclass
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodemedic:nodeclass"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:nodeclass"}
---
# The nodeclass function keeps Secrets here: a rescue's contains its class, userData included. Keep everything else out of this namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: nodemedic
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodemedic:nodeclass
  namespace: nodemedic
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodemedic:nodeclass
  namespace: nodemedic
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodemedic:nodeclass"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:nodeclass"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemedic:fencer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch] # patch: an annotation records why the instance was terminated
  - apiGroups: [""]
    resources: [pods, persistentvolumes]
    verbs: [list]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemedic:fencer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodemedic:fencer"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:fencer"}
---
# The fencer's record of its hourly limit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodemedic:fencer
  namespace: nodemedic
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # RBAC cannot limit this to one name, so an admission policy does
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fencer]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodemedic:fencer
  namespace: nodemedic
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodemedic:fencer"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:fencer"}
---
# All that `nodemedic doctor` reads. The doctor function has it, and so has anyone in the group nodemedic:viewer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemedic:viewer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get, list]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments, csinodes]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemedic:viewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodemedic:viewer"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:doctor"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:viewer"}
---
# The doctor function's only write: its record of the findings that it has announced.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodemedic:doctor
  namespace: nodemedic
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create] # RBAC cannot limit this to one name, so an admission policy does
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [doctor]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodemedic:doctor
  namespace: nodemedic
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodemedic:doctor"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:doctor"}
---
# The drainer's Lease identifies the run that reconciles all stored drains, and contains the reservations of its disruption limit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodemedic:drainer
  namespace: nodemedic
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodemedic:drainer
  namespace: nodemedic
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodemedic:drainer"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:drainer"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodemedic:drainer
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list] # list: distinguishes a failed host from an outage
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodemedic:drainer
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodemedic:drainer"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:drainer"}
---
# Events about cluster-wide objects live in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodemedic:events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodemedic:events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodemedic:events"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:fencer"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:nodeclass"}
---
# A workload that loses pods gets an Event in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemedic:workload-events
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get] # to find their Deployments
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemedic:workload-events
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodemedic:workload-events"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:reaper"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:drainer"}
---
# `check` warns when the admission policies are not in force.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemedic:check
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemedic:check
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodemedic:check"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:fencer"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:doctor"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:reaper"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:drainer"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodemedic:nodeclass"}
---
# Without this the API server queues the functions with every other IAM identity, at a level that has some 24 requests in
# flight when a burst begins. At workload-high they are fair-queued with Kubernetes' own controllers, and cannot starve them.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodemedic
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: workload-high}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: Group, group: {name: "nodemedic:reaper"}}
        - {kind: Group, group: {name: "nodemedic:drainer"}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
