// What becomes of each field of the Pod API. A field that is not listed here gives a warning.
import type { Feature } from '../provider/index.js';

/** What happens to a pod that uses a field which its provider cannot honour. */
export type FieldOutcome = 'warn' | 'refuse';

export interface FieldRule {
  /** Absent for a field that every provider honours, or that Kubernetes itself acts on. */
  otherwise?: FieldOutcome;
  /** The feature that honours the field. Absent if none does. */
  feature?: Feature;
  /** Whether this value asks for anything. Default: all but `false` and what is empty. */
  when?: (value: never, parent: never) => unknown;
  /** What to call it in a message. Default: its path. */
  label?: (value: never) => string;
  /** The rules for an object's fields, or for those of each object in a list. */
  fields?: FieldRules;
  /** What happens for a field that `fields` lacks. Default: a warning. */
  others?: FieldOutcome;
}

export type FieldRules = Record<string, FieldRule | FieldRule[]>;

const warn = (rule: FieldRule = {}): FieldRule => ({ otherwise: 'warn', ...rule });
/** For a field without which the pod would be unsafe, or would give a wrong result. */
const refuse = (rule: FieldRule = {}): FieldRule => ({ otherwise: 'refuse', ...rule });
const honoured = (...names: string[]): FieldRules => Object.fromEntries(names.map((name) => [name, {}]));
const unless = (harmless: string): FieldRule => ({ when: (value: string) => value !== harmless });

const isFalse = (value: boolean): boolean => value === false;
const isConfined = ({ type }: { type: string }): boolean => type !== 'Unconfined';

const SECURITY_OF_BOTH: FieldRules = {
  runAsUser: warn({ feature: 'securityContext' }),
  runAsGroup: warn({ feature: 'securityContext' }),
  seccompProfile: warn({ when: isConfined }),
  appArmorProfile: warn({ when: isConfined }),
  seLinuxOptions: warn(),
  // A container may overrule its pod on runAsNonRoot, so admission judges the two together.
  // A kubelet on Linux has no use for windowsOptions either.
  ...honoured('runAsNonRoot', 'windowsOptions'),
};

const POD_SECURITY: FieldRules = {
  ...SECURITY_OF_BOTH,
  sysctls: warn(),
  supplementalGroups: warn(),
  supplementalGroupsPolicy: warn(unless('Merge')),
  ...honoured('fsGroup', 'fsGroupChangePolicy', 'seLinuxChangePolicy'),
};

const CONTAINER_SECURITY: FieldRules = {
  ...SECURITY_OF_BOTH,
  privileged: refuse(),
  procMount: warn(unless('Default')),
  readOnlyRootFilesystem: warn({ feature: 'securityContext' }),
  allowPrivilegeEscalation: warn({ feature: 'securityContext', when: isFalse }),
  capabilities: { fields: { drop: warn({ feature: 'securityContext' }), add: warn({ feature: 'securityContext' }) } },
};

const VARIABLE_SOURCE: FieldRule = {
  fields: { ...honoured('configMapKeyRef', 'secretKeyRef', 'fieldRef', 'resourceFieldRef'), fileKeyRef: refuse() },
  others: 'refuse',
};

const VOLUME_MOUNT: FieldRules = {
  ...honoured('name', 'mountPath', 'readOnly', 'subPath', 'subPathExpr'),
  mountPropagation: warn(unless('None')),
  recursiveReadOnly: refuse({ feature: 'recursiveReadOnly', when: (mode: string) => mode === 'Enabled' }),
};

const PORT: FieldRules = {
  ...honoured('name', 'containerPort', 'protocol'),
  hostPort: warn({ when: (hostPort: number, port: { containerPort: number }) => hostPort !== port.containerPort }),
  hostIP: warn(),
};

const RESOURCES: FieldRules = {
  requests: {},
  limits: warn({
    feature: 'ephemeralStorage',
    when: (limits: Record<string, string>) => limits['ephemeral-storage'],
    label: () => 'the ephemeral-storage limit',
  }),
  claims: refuse(),
};

const ownRestartPolicy = (policy: string): string => `restartPolicy: ${policy} on a container`;

export const CONTAINER: FieldRules = {
  ...honoured('name', 'image', 'imagePullPolicy', 'command', 'args', 'workingDir', 'stdin', 'stdinOnce', 'tty'),
  ...honoured('terminationMessagePath', 'terminationMessagePolicy'),
  // It takes effect only at a resize, which gives a warning of its own.
  ...honoured('resizePolicy'),
  env: { fields: { ...honoured('name', 'value'), valueFrom: VARIABLE_SOURCE } },
  envFrom: { fields: honoured('prefix', 'configMapRef', 'secretRef'), others: 'refuse' },
  resources: { fields: RESOURCES },
  ports: { fields: PORT },
  volumeMounts: { fields: VOLUME_MOUNT },
  volumeDevices: refuse(),
  startupProbe: warn({ feature: 'probes' }),
  readinessProbe: warn({ feature: 'probes' }),
  livenessProbe: warn({ feature: 'probes' }),
  lifecycle: {
    fields: {
      postStart: warn({ feature: 'hooks' }),
      preStop: warn({ feature: 'hooks' }),
      stopSignal: warn({ feature: 'hooks' }),
    },
  },
  securityContext: { fields: CONTAINER_SECURITY },
  restartPolicy: refuse({ feature: 'restartRules', label: ownRestartPolicy }),
  restartPolicyRules: [
    refuse({ feature: 'restartRules' }),
    refuse({
      when: (rules: { action: string }[]) => rules.some(({ action }) => action !== 'Restart'),
      label: () => 'an action of restartPolicyRules other than Restart',
    }),
  ],
};

export const INIT_CONTAINER: FieldRules = {
  ...CONTAINER,
  restartPolicy: [
    refuse({ ...unless('Always'), feature: 'restartRules', label: ownRestartPolicy }),
    refuse({
      feature: 'sidecars',
      when: (policy: string) => policy === 'Always',
      label: () => 'sidecars (init containers with restartPolicy: Always)',
    }),
  ],
};

/** The kinds of volume that can be had, and the feature that each needs. Any other is refused. */
export const VOLUME_FEATURES: Record<string, Feature> = {
  secret: 'files',
  configMap: 'files',
  downwardAPI: 'files',
  projected: 'files',
  emptyDir: 'emptyDir',
  hostPath: 'hostPath',
  persistentVolumeClaim: 'claim',
  ephemeral: 'claim',
};

export const PROJECTED_KINDS = ['secret', 'configMap', 'downwardAPI', 'serviceAccountToken'];

export const POD_SPEC: FieldRules = {
  // The API server and the scheduler act on these.
  ...honoured('nodeName', 'nodeSelector', 'affinity', 'tolerations', 'topologySpreadConstraints', 'overhead'),
  ...honoured('schedulerName', 'schedulingGates', 'priority', 'priorityClassName', 'preemptionPolicy'),
  ...honoured('serviceAccount', 'serviceAccountName', 'automountServiceAccountToken', 'imagePullSecrets'),
  ...honoured('activeDeadlineSeconds', 'terminationGracePeriodSeconds', 'readinessGates', 'enableServiceLinks'),
  ...honoured('hostNetwork', 'dnsPolicy'),
  // Admission judges these by rules of their own, and ephemeral containers when they are added.
  ...honoured('os', 'containers', 'volumes', 'ephemeralContainers'),
  initContainers: refuse({ feature: 'initContainers' }),
  restartPolicy: warn({
    ...unless('Never'),
    feature: 'restarts',
    label: (policy: string) => `restartPolicy: ${policy}`,
  }),
  resources: { fields: RESOURCES },
  resourceClaims: refuse(),
  securityContext: { fields: POD_SECURITY },
  hostname: warn({ feature: 'hostname' }),
  hostAliases: warn({ feature: 'hostname' }),
  hostnameOverride: warn(),
  setHostnameAsFQDN: warn(),
  subdomain: warn({ feature: 'clusterNetwork' }),
  dnsConfig: warn({ feature: 'clusterNetwork' }),
  shareProcessNamespace: warn({ feature: 'shareProcessNamespace' }),
  hostPID: warn(),
  hostIPC: warn(),
  hostUsers: warn({ when: isFalse }),
  runtimeClassName: warn(),
};
