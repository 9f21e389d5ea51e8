import type { Feature } from '../provider/index.js';

export const ALL_FEATURES: readonly Feature[] = [
  'files',
  'emptyDir',
  'hostPath',
  'claim',
  'initContainers',
  'sidecars',
  'restarts',
  'probes',
  'hooks',
  'hostname',
  'securityContext',
  'restartRules',
  'shareProcessNamespace',
  'ephemeralStorage',
  'imageChanges',
  'ephemeralContainers',
  'apiRelay',
  'clusterNetwork',
  'recursiveReadOnly',
  'latePodIP',
];
