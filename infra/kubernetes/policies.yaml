# RBAC grants a verb on a whole object. These policies narrow each grant in rbac.yaml to the fields that the function's
# job changes. They match only nodemedic's groups, so an error in them affects no other client. docs/security.md explains them.
#
# Kubernetes evaluates a policy's match condition on everyone's requests, so no request matches more than one policy.
# dyn() lets an expression list an object's fields, so that a field which Kubernetes adds later is covered too.
#
# A patch of a pod's status can also change its labels, and with them the Service that it belongs to.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-pod-status
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  variables:
    - name: changedStatus
      expression: >-
        dyn(object.status).filter(k, dyn(object.status)[?k] != dyn(oldObject.status)[?k]) +
        dyn(oldObject.status).filter(k, !(k in dyn(object.status)))
  validations:
    - message: a pod's metadata may not be changed through its status
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    - message: only the conditions and the phase of a pod's status may be changed
      expression: variables.changedStatus.all(k, k in ['conditions', 'phase'])
    - message: only a pod's DisruptionTarget condition may be changed
      expression: >-
        object.status.?conditions.orValue([]).map(c, c.type != 'DisruptionTarget', [c.type, c.status]) ==
        oldObject.status.?conditions.orValue([]).map(c, c.type != 'DisruptionTarget', [c.type, c.status])
    - message: a pod's phase may only be set to Failed, by the reaper
      expression: >-
        !('phase' in variables.changedStatus) ||
        object.status.?phase.orValue('') == 'Failed' && 'nodemedic:reaper' in request.userInfo.groups
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-pod-status
spec: {policyName: nodemedic-pod-status, validationActions: [Deny]}
---
# The reaper detaches a dead node's volumes by clearing status.volumesInUse.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-node-status
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  variables:
    - name: changedStatus
      expression: >-
        dyn(object.status).filter(k, dyn(object.status)[?k] != dyn(oldObject.status)[?k]) +
        dyn(oldObject.status).filter(k, !(k in dyn(object.status)))
  validations:
    - message: a Node's metadata may not be changed through its status
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    - message: a Node's status may only lose entries of volumesInUse
      expression: >-
        variables.changedStatus.all(k, k == 'volumesInUse') &&
        object.status.?volumesInUse.orValue([]).all(v, v in oldObject.status.?volumesInUse.orValue([]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-node-status
spec: {policyName: nodemedic-node-status, validationActions: [Deny]}
---
# The reaper briefly creates an empty Node under a removed Node's name, which makes Kubernetes detach its volumes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-placeholder
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  validations:
    - message: a new Node must have the placeholder's labels and no others
      expression: >-
        object.metadata.?labels[?'nodemedic.io/placeholder'].orValue('') == 'true' &&
        object.metadata.labels.all(k, k in ['nodemedic.io/placeholder', 'node.kubernetes.io/exclude-from-external-load-balancers'])
    - message: a new Node may have only nodemedic's annotations, and no finalizer
      expression: >-
        object.metadata.?annotations.orValue({}).all(k, k.startsWith('nodemedic.io/')) && !has(object.metadata.finalizers)
    # The API server itself gives every new Node the not-ready taint.
    - message: a new Node must be cordoned, and have nothing else in its spec
      expression: >-
        object.spec.?unschedulable.orValue(false) &&
        dyn(object.spec).all(k, k in ['unschedulable', 'taints']) &&
        object.spec.?taints.orValue([]).all(t, t.key == 'node.kubernetes.io/not-ready' && t.effect == 'NoSchedule')
    # daemonEndpoints and nodeInfo are present even in an empty status. Monitoring agents would send their tokens to a real address.
    - message: a new Node may have no status but an address that cannot be resolved
      expression: >-
        dyn(object.status).all(k, k in ['addresses', 'daemonEndpoints', 'nodeInfo']) &&
        object.status.?addresses.orValue([]).all(a, a.type == 'Hostname' && a.address == 'placeholder.invalid') &&
        object.status.?nodeInfo.?kubeletVersion.orValue('') == ''
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-placeholder
spec: {policyName: nodemedic-placeholder, validationActions: [Deny]}
---
# An identity that is in several groups may do what any one of them may.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-nodes
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  variables:
    - {name: reaper, expression: "'nodemedic:reaper' in request.userInfo.groups"}
    - {name: drainer, expression: "'nodemedic:drainer' in request.userInfo.groups"}
    - {name: nodeclass, expression: "'nodemedic:nodeclass' in request.userInfo.groups"}
    - {name: fencer, expression: "'nodemedic:fencer' in request.userInfo.groups"}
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
    - name: changedSpec
      expression: >-
        dyn(object.spec).filter(k, dyn(object.spec)[?k] != dyn(oldObject.spec)[?k]) +
        dyn(oldObject.spec).filter(k, !(k in dyn(object.spec)))
    - {name: taints, expression: "object.spec.?taints.orValue([])"}
    - {name: oldTaints, expression: "oldObject.spec.?taints.orValue([])"}
    - name: startupTaintKeys
      expression: >-
        ['ebs.csi.aws.com/agent-not-ready', 'efs.csi.aws.com/agent-not-ready',
         'fsx.csi.aws.com/agent-not-ready', 's3.csi.aws.com/agent-not-ready']
    - {name: balancerLabel, expression: "'node.kubernetes.io/exclude-from-external-load-balancers'"}
  validations:
    - message: only the cordon and the taints of a Node's spec may be changed
      expression: variables.changedSpec.all(k, k in ['unschedulable', 'taints'])
    - message: only the reaper and the drainer may cordon or uncordon a Node
      expression: "!('unschedulable' in variables.changedSpec) || variables.reaper || variables.drainer"
    - message: a Node may only lose a CSI driver's startup taint, by the nodeclass function
      expression: >-
        !('taints' in variables.changedSpec) || variables.nodeclass &&
        variables.taints.all(t, t in variables.oldTaints) &&
        variables.oldTaints.all(t, t in variables.taints || t.key in variables.startupTaintKeys)
    - message: only nodemedic's labels on a Node may be changed, by the reaper and the drainer
      expression: >-
        variables.changedLabels.all(k, (variables.reaper || variables.drainer) &&
          (k.startsWith('nodemedic.io/') || k == variables.balancerLabel))
    - message: a Node's exclusion from load balancers may be changed only if it is nodemedic's
      expression: >-
        !(variables.balancerLabel in variables.changedLabels) ||
        [variables.labels, variables.oldLabels].all(labels, labels[?variables.balancerLabel].orValue('nodemedic') == 'nodemedic')
    - message: a Node's opt-out label may not be changed
      expression: "!('nodemedic.io/ignore' in variables.changedLabels)"
    - message: a Node's placeholder label may not be changed
      expression: "!('nodemedic.io/placeholder' in variables.changedLabels)"
    - message: only nodemedic's annotations on a Node may be changed, by the reaper, the drainer and the fencer
      expression: >-
        variables.changedAnnotations.all(k, k.startsWith('nodemedic.io/') &&
          (variables.reaper || variables.drainer || variables.fencer))
    # An owner that does not exist would have the garbage collector delete the Node.
    - message: a Node's owners may not be changed
      expression: object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    # `nodemedic check` tries this patch on a live Node, as a dry run.
    - message: a Node may only lose finalizers, by the reaper, once it is being deleted
      expression: >-
        object.metadata.?finalizers == oldObject.metadata.?finalizers ||
        variables.reaper && (has(oldObject.metadata.deletionTimestamp) || request.dryRun) &&
        object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.?finalizers.orValue([]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-nodes
spec: {policyName: nodemedic-nodes, validationActions: [Deny]}
---
# The reaper annotates a dead node's VolumeAttachment when it requests the detach.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-attachments
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [storage.k8s.io], apiVersions: [v1], resources: [volumeattachments], operations: [UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  variables:
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - name: changedAnnotations
      expression: >-
        variables.annotations.filter(k, variables.annotations[?k] != variables.oldAnnotations[?k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations))
  validations:
    # The API server itself rejects all spec updates.
    - message: only nodemedic's annotations on a VolumeAttachment may be changed
      expression: >-
        variables.changedAnnotations.all(k, k.startsWith('nodemedic.io/')) &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-attachments
spec: {policyName: nodemedic-attachments, validationActions: [Deny]}
---
# The reaper removes the finalizers of a NodeClaim whose instance is terminated.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-nodeclaims
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.sh], apiVersions: [v1], resources: [nodeclaims], operations: [UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  variables:
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - name: changedAnnotations
      expression: >-
        variables.annotations.filter(k, variables.annotations[?k] != variables.oldAnnotations[?k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations))
  validations:
    - message: a NodeClaim's spec, labels and owners may not be changed
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    - message: only nodemedic's annotations on a NodeClaim may be changed
      expression: variables.changedAnnotations.all(k, k.startsWith('nodemedic.io/'))
    - message: a NodeClaim may only lose finalizers, once it is being deleted
      expression: >-
        object.metadata.?finalizers == oldObject.metadata.?finalizers ||
        (has(oldObject.metadata.deletionTimestamp) || request.dryRun) &&
        object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.?finalizers.orValue([]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-nodeclaims
spec: {policyName: nodemedic-nodeclaims, validationActions: [Deny]}
---
# The nodeclass function pauses a pool with a disruption budget, and declares the CSI drivers' startup taints.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-nodepools
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.sh], apiVersions: [v1], resources: [nodepools], operations: [UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  variables:
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - name: changedAnnotations
      expression: >-
        variables.annotations.filter(k, variables.annotations[?k] != variables.oldAnnotations[?k]) +
        variables.oldAnnotations.filter(k, !(k in variables.annotations))
    - name: changedSpec
      expression: >-
        dyn(object.spec).filter(k, dyn(object.spec)[?k] != dyn(oldObject.spec)[?k]) +
        dyn(oldObject.spec).filter(k, !(k in dyn(object.spec)))
    - name: changedTemplate
      expression: >-
        dyn(object.spec.template).filter(k, dyn(object.spec.template)[?k] != dyn(oldObject.spec.template)[?k]) +
        dyn(oldObject.spec.template).filter(k, !(k in dyn(object.spec.template)))
    - name: changedNodeSpec
      expression: >-
        dyn(object.spec.template.spec).filter(k, dyn(object.spec.template.spec)[?k] != dyn(oldObject.spec.template.spec)[?k]) +
        dyn(oldObject.spec.template.spec).filter(k, !(k in dyn(object.spec.template.spec)))
    - name: changedDisruption
      expression: >-
        dyn(object.spec.disruption).filter(k, dyn(object.spec.disruption)[?k] != dyn(oldObject.spec.disruption)[?k]) +
        dyn(oldObject.spec.disruption).filter(k, !(k in dyn(object.spec.disruption)))
    - {name: taints, expression: "object.spec.template.spec.?startupTaints.orValue([])"}
    - {name: oldTaints, expression: "oldObject.spec.template.spec.?startupTaints.orValue([])"}
    - name: startupTaintKeys
      expression: >-
        ['ebs.csi.aws.com/agent-not-ready', 'efs.csi.aws.com/agent-not-ready',
         'fsx.csi.aws.com/agent-not-ready', 's3.csi.aws.com/agent-not-ready']
  validations:
    - message: a NodePool's labels, finalizers and owners may not be changed
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    - message: only nodemedic's annotations on a NodePool may be changed
      expression: variables.changedAnnotations.all(k, k.startsWith('nodemedic.io/'))
    - message: only the disruption budgets and the startup taints of a NodePool's spec may be changed
      expression: >-
        variables.changedSpec.all(k, k in ['disruption', 'template']) &&
        variables.changedTemplate.all(k, k == 'spec') &&
        variables.changedNodeSpec.all(k, k == 'startupTaints')
    # On Karpenter 1.0.0 a pool may have no spec.disruption, and then takes a budget only together with consolidateAfter.
    # The rescue that adds the two marks the pool, and removes them again.
    - message: a NodePool's consolidation settings may not be changed
      expression: >-
        !has(oldObject.spec.disruption) ||
        !has(object.spec.disruption) && 'nodemedic.io/paused-without-disruption' in variables.oldAnnotations &&
          oldObject.spec.disruption.consolidateAfter == 'Never' ||
        has(object.spec.disruption) && variables.changedDisruption.all(k, k == 'budgets')
    - message: a NodePool may only gain a CSI driver's startup taint
      expression: >-
        variables.oldTaints.all(t, t in variables.taints) &&
        variables.taints.all(t, t in variables.oldTaints || t.key in variables.startupTaintKeys)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-nodepools
spec: {policyName: nodemedic-nodepools, validationActions: [Deny]}
---
# Applying a class may change its whole spec, unless strict.yaml is installed too. It may not get the class deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-nodeclasses
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.k8s.aws], apiVersions: [v1], resources: [ec2nodeclasses], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  variables:
    - {name: old, expression: "oldObject == null ? dyn({}) : dyn(oldObject.metadata)"}
  validations:
    - message: an EC2NodeClass's owners may not be set or changed
      expression: object.metadata.?ownerReferences.orValue([]) == variables.old.?ownerReferences.orValue([])
    - message: an EC2NodeClass may only lose Karpenter's finalizer, once it is being deleted
      expression: >-
        object.metadata.?finalizers.orValue([]) == variables.old.?finalizers.orValue([]) ||
        has(variables.old.deletionTimestamp) &&
        object.metadata.?finalizers.orValue([]) == variables.old.finalizers.filter(f, f != 'karpenter.k8s.aws/termination')
    - message: an EC2NodeClass's opt-out label may not be removed
      expression: >-
        variables.old.?labels[?'nodemedic.io/ignore'].orValue('') != 'true' ||
        object.metadata.?labels[?'nodemedic.io/ignore'].orValue('') == 'true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-nodeclasses
spec: {policyName: nodemedic-nodeclasses, validationActions: [Deny]}
---
# Karpenter launches with the AMIs, subnets and instance profile in a class's status. A heal only removes a condition.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-nodeclass-status
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.k8s.aws], apiVersions: [v1], resources: [ec2nodeclasses/status], operations: [UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  variables:
    - {name: status, expression: "dyn(object).?status.orValue({})"}
    - {name: oldStatus, expression: "dyn(oldObject).?status.orValue({})"}
    - name: changedStatus
      expression: >-
        variables.status.filter(k, variables.status[?k] != variables.oldStatus[?k]) +
        variables.oldStatus.filter(k, !(k in variables.status))
  validations:
    - message: an EC2NodeClass's status may only lose conditions
      expression: >-
        variables.changedStatus.all(k, k == 'conditions') &&
        variables.status.?conditions.orValue([]).all(c,
          variables.oldStatus.?conditions.orValue([]).exists(old, old.type == c.type && old.status == c.status))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-nodeclass-status
spec: {policyName: nodemedic-nodeclass-status, validationActions: [Deny]}
---
# What the functions keep in their own namespace. RBAC cannot limit `create` to one name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemedic-records
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: nodemedic}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets, configmaps], operations: [CREATE, UPDATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: nodemedic-groups
      expression: >-
        request.userInfo.?groups.orValue([]).exists(g, g in
          ['nodemedic:reaper', 'nodemedic:drainer', 'nodemedic:nodeclass', 'nodemedic:fencer', 'nodemedic:doctor'])
  validations:
    # Kubernetes would fill a Secret of another type with a service account's token.
    - message: a Secret must be of type Opaque
      expression: request.resource.resource != 'secrets' || dyn(object).type == 'Opaque'
    - message: a function may write only the Lease or ConfigMap that has its own name
      expression: request.resource.resource == 'secrets' || 'nodemedic:' + object.metadata.name in request.userInfo.groups
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemedic-records
spec: {policyName: nodemedic-records, validationActions: [Deny]}
