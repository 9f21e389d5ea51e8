export { optionSchemas } from './common/option-schemas.js';
export { parseOptions } from './common/options.js';
export { type PlainLog, servePlainLog } from './common/plain-log.js';
export { withPodIP } from './pod-spec/pod-ip.js';
export { parseQuantity } from './pod-spec/quantity.js';
export { type ErrorCode, findProviderError, hasCode, ProviderError } from './provider/errors.js';
export type * from './provider/pod.js';
export type * from './provider/provider.js';
export type * from './provider/report.js';
export { type ServeOptions, serveProvider } from './executor.js';
export type {
  ClientTlsOptions,
  ConnectionOptions,
  OidcOptions,
  RemoteProviderOptions,
  SshOptions,
} from './link/client/options.js';
export { RemoteProvider } from './link/client/remote-provider.js';
export type { Executor } from './link/executor/listen.js';
export type { ExecutorClient, ListenOptions } from './link/executor/options.js';
export type { TokenOptions } from './link/secrets.js';
export { KubeClient, type KubeClientOptions } from './node/kube/client.js';
export { LeaseController, type LeaseControllerOptions } from './node/registration/lease-controller.js';
export { NodeController, type NodeControllerOptions } from './node/registration/node-controller.js';
export type { NodeSettings, Taint } from './node/registration/settings.js';
export type { AmendContext, PodAmender } from './node/resolve/amender.js';
export type { AwsIdentityOptions } from './node/resolve/aws-identity.js';
export { resolvePod, type ResolvePodOptions } from './node/resolve/resolve-pod.js';
export {
  PodGoneError,
  type Token,
  type TokenRequest,
  TokenRequester,
  type TokenRequesterOptions,
} from './node/resolve/token-requester.js';
export type { ServerOptions } from './node/server/options.js';
export type { VirtualNodeOptions } from './node/virtual-node-options.js';
export { VirtualNode } from './node/virtual-node.js';
