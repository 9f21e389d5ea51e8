import { createHash } from 'node:crypto';
import type { Pod } from '../../provider/index.js';
import { ENDPOINT_FILE, STAND_IN_FOLDER, TOKEN_FILE } from './stand-in/files.js';

/** A stand-in's only label. Its value tells the stand-ins of one virtual node from another's. */
export const STAND_IN_LABEL = 'podferry/stand-in';
export const ENDPOINT_ANNOTATION = 'podferry/node-endpoint';
export const TOKEN_AUDIENCE = 'podferry/stand-in';

const MAX_LABEL_CHARS = 63;
const NOBODY = 65534;

/** A node's name can be longer than a label's value. */
export function standInLabels(nodeName: string): Record<string, string> {
  const hashed = createHash('sha256').update(nodeName).digest('hex').slice(0, 32);
  return { [STAND_IN_LABEL]: nodeName.length <= MAX_LABEL_CHARS ? nodeName : hashed };
}

/** The pod that a stand-in is for. */
export function ownerOf({ metadata }: Pod): { uid: string; name: string } | undefined {
  return metadata.ownerReferences?.find(({ kind, controller }) => kind === 'Pod' && controller);
}

export interface StandInSettings {
  nodeName: string;
  image: string;
  /** A `NodeEndpoint` as JSON. */
  endpoint: string;
}

/**
 * The stand-in of a pod. It has none of the pod's labels, so selectors and controllers do not see it, and it passes
 * the Pod Security level `restricted`. The admission policy that confines the node's rights must allow this shape.
 */
export function standInFor({ metadata }: Pod, { nodeName, image, endpoint }: StandInSettings): object {
  const offVirtualNodes = {
    matchExpressions: [{ key: 'type', operator: 'NotIn', values: ['virtual-kubelet'] }],
    matchFields: [{ key: 'metadata.name', operator: 'NotIn', values: [nodeName] }],
  };
  const endpointItem = {
    path: ENDPOINT_FILE,
    fieldRef: { fieldPath: `metadata.annotations['${ENDPOINT_ANNOTATION}']` },
  };
  const sources = [
    { serviceAccountToken: { audience: TOKEN_AUDIENCE, path: TOKEN_FILE } },
    { downwardAPI: { items: [endpointItem] } },
  ];
  return {
    metadata: {
      generateName: `${metadata.name.slice(0, 48).replace(/[-.]+$/, '')}-stand-in-`,
      labels: standInLabels(nodeName),
      annotations: { [ENDPOINT_ANNOTATION]: endpoint },
      ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name: metadata.name, uid: metadata.uid, controller: true }],
    },
    spec: {
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      terminationGracePeriodSeconds: 2,
      nodeSelector: { 'kubernetes.io/os': 'linux' },
      affinity: {
        nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [offVirtualNodes] } },
      },
      securityContext: {
        runAsNonRoot: true,
        runAsUser: NOBODY,
        runAsGroup: NOBODY,
        seccompProfile: { type: 'RuntimeDefault' },
        sysctls: [
          { name: 'net.ipv4.ip_unprivileged_port_start', value: '0' },
          // Its own connections stay off the ports that the pod's kernel picks at random.
          { name: 'net.ipv4.ip_local_port_range', value: '61000 65535' },
        ],
      },
      containers: [
        {
          name: 'stand-in',
          image,
          args: ['stand-in'],
          resources: { requests: { cpu: '10m', memory: '64Mi' }, limits: { cpu: '1', memory: '512Mi' } },
          securityContext: {
            allowPrivilegeEscalation: false,
            readOnlyRootFilesystem: true,
            capabilities: { drop: ['ALL'] },
          },
          terminationMessagePolicy: 'FallbackToLogsOnError',
          volumeMounts: [{ name: 'node', mountPath: STAND_IN_FOLDER, readOnly: true }],
        },
      ],
      volumes: [{ name: 'node', projected: { sources } }],
    },
  };
}
