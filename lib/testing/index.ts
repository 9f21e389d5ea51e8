export { MemoryProvider } from './memory-provider.js';
export { startTestCluster, type TestCluster } from './test-cluster.js';
