import type { Container, Pod, PodRef } from '../provider/index.js';

export const refOf = (pod: Pod): PodRef => ({
  uid: pod.metadata.uid,
  namespace: pod.metadata.namespace,
  name: pod.metadata.name,
  pod,
});

/** Init containers first, then app containers. */
export const allContainers = ({ spec }: Pick<Pod, 'spec'>): Container[] => [
  ...(spec.initContainers ?? []),
  ...spec.containers,
];

/** Whether an init container keeps running beside the app containers. */
export const isSidecar = (initContainer: Container): boolean => initContainer.restartPolicy === 'Always';

export const hasEnded = (pod: Pod): boolean => pod.status?.phase === 'Succeeded' || pod.status?.phase === 'Failed';
