export type { ContractOptions, OptionalHook } from './contract/options.js';
export { behavesLikeAProvider } from './contract/suite.js';
export { MemoryProvider } from './memory-provider.js';
export { startTestCluster, type TestCluster } from './test-cluster.js';
export { buildContext, buildPod, type TestContainerParts, type TestPodParts } from './unit.js';
