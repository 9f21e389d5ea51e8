export { parseOptions } from './common/options.js';
export { withPodIP } from './common/pod-ip.js';
export { parseQuantity } from './common/quantity.js';
export { type ErrorCode, ProviderError } from './provider/errors.js';
export type * from './provider/pod.js';
export type * from './provider/provider.js';
export type * from './provider/report.js';
