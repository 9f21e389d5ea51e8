import type { Duplex, Readable, Writable } from 'node:stream';
import type { Configuration } from '@kubernetes/client-node';
import type { CreatedVolume, PodRef, PodUpdate, ResolvedPod, VolumeRef, VolumeRequest } from './pod.js';
import type { HeldPod, NodeStatus, PodEvent, PodReport, PodStats } from './report.js';

/** The part of a winston logger that the library uses. Messages are fixed; what varies goes in `fields`. */
export interface Logger {
  debug(message: string, fields?: object): void;
  info(message: string, fields?: object): void;
  warn(message: string, fields?: object): void;
  error(message: string, fields?: object): void;
}

/** The node that a call is made for. Tag work with both parts, and never show or touch another owner's. */
export interface Owner {
  node: string;
  cluster: string;
}

/** The typed APIs of @kubernetes/client-node, on one set of credentials. A `KubeClient` is one. */
export interface Clientset {
  /** An instance of one of that package's API classes: `await client.api(CoreV1Api)`. */
  api<Api>(apiClass: new (configuration: Configuration) => Api): Promise<Api>;
}

/** Comes with every call to a provider. */
export interface Context {
  /**
   * Aborted when the answer is no longer wanted. Work that outlives the call, such as the pod itself, must not depend
   * on it.
   */
  signal: AbortSignal;
  logger: Logger;
  owner: Owner;
  /**
   * The backend that the caller means, as `backendId` named it. A provider that stands for another must throw, and
   * touch nothing. Absent when the caller knows of none.
   */
  backend?: string;
  /** The node's own client, with the node's rights. Absent behind the link, which carries no cluster credentials. */
  client?: Clientset;
  /** Records an event on the pod that the call is about, or on the node if it is about none. */
  event(event: PodEvent): void;
}

/** Comes with `listPods`. */
export interface ListContext extends Context {
  /** The pods that the library believes the provider holds, for a backend that can be asked but cannot list. */
  handedOver: PodRef[];
}

/**
 * A part of the Pod API that a provider honours. A pod that needs another gets a warning, or is refused where running
 * it would be wrong.
 * - `files`, `emptyDir`, `hostPath`, `claim`: the kinds of `ResolvedVolume`.
 * - `restarts`: `restartPolicy`. Without it every container runs once.
 * - `hooks`: `postStart` and `preStop`.
 * - `hostname`: `hostname` and `hostAliases`.
 * - `securityContext`: `runAsUser`, `runAsNonRoot`, `readOnlyRootFilesystem`, `capabilities.drop` and
 *   `allowPrivilegeEscalation`.
 * - `restartRules`: a container's own `restartPolicy` and `restartPolicyRules`.
 * - `shareProcessNamespace`: the field of that name.
 * - `ephemeralStorage`: `ephemeral-storage` limits and `emptyDir.sizeLimit`.
 * - `imageChanges`: a container whose image `updatePod` changes is started again with the new one.
 * - `ephemeralContainers`: those that `updatePod` brings are started, as for `kubectl debug`.
 * - `recursiveReadOnly`: read-only mounts are read-only all the way down.
 * - `apiRelay`, `clusterNetwork`: `ResolvedPod.network`, through `podNetwork`.
 * - `latePodIP`: the provider fills in the pod's IP with `withPodIP`. Without it pods are told the node's address.
 */
export type Feature =
  | 'files'
  | 'emptyDir'
  | 'hostPath'
  | 'claim'
  | 'initContainers'
  | 'sidecars'
  | 'restarts'
  | 'probes'
  | 'hooks'
  | 'hostname'
  | 'securityContext'
  | 'restartRules'
  | 'shareProcessNamespace'
  | 'ephemeralStorage'
  | 'imageChanges'
  | 'ephemeralContainers'
  | 'recursiveReadOnly'
  | 'apiRelay'
  | 'clusterNetwork'
  | 'latePodIP';

/** Which part of a container's log to give. */
export interface LogOptions {
  /** The run whose log is wanted: its `restartCount`. */
  attempt: number;
  /** Whether the user asked for `--previous`, for a backend that does not number runs. */
  previous: boolean;
  /** Keep the stream open until that run has ended and its last byte is sent. */
  follow: boolean;
  /** Start each line with its time (RFC 3339, nine fractional digits) and a space. */
  timestamps: boolean;
  /** Only the last so many lines; 0 means none. */
  tailLines?: number;
  /** Only lines from this RFC 3339 time on. */
  sinceTime?: string;
}

/** A terminal's size in characters. */
export interface TerminalSize {
  columns: number;
  rows: number;
}

/**
 * The caller's end of an exec or attach. Only the streams asked for are present. Never end the outputs: the library
 * does.
 */
export interface Streams {
  /** Ends when the caller closes its input, which does not end the call. */
  stdin?: Readable;
  stdout?: Writable;
  stderr?: Writable;
  /** Present when the caller wants a terminal: an object stream of `TerminalSize`. There is then no `stderr`. */
  resize?: Readable;
}

/**
 * Runs pods somewhere. Three methods are enough; each optional one adds what its comment says.
 * Calls for different pods overlap. Throw a `ProviderError` to say what should happen next.
 */
export interface Provider {
  /**
   * Starts the pod, and returns once the backend has it. May be called again for the same UID, and must not start it
   * twice.
   */
  createPod(pod: ResolvedPod, ctx: Context): Promise<void>;
  /** Ends the pod and releases all it holds, defeating any create in flight. Succeeds if it is already gone. */
  deletePod(pod: PodRef, ctx: Context): Promise<void>;
  /**
   * Every pod that this provider holds for `ctx.owner`, ended ones too, until `deletePod`. Throws rather than answer in
   * part.
   */
  listPods(ctx: ListContext): Promise<PodReport[]>;

  /**
   * Names the place that holds this provider's pods, such as a store's own id. The name stays the same across
   * restarts, and differs for any place with other pods. Each pod records it, and only that backend can say that the
   * pod is lost. Throws while it cannot tell.
   */
  backendId?(ctx: Context): Promise<string>;
  /**
   * Set it to false if pods end with the node's process, so that Kubernetes replaces them when the node is down.
   * Otherwise the node keeps its pods from being evicted for an outage of its own.
   */
  readonly podsOutliveNode?: boolean;
  /** What this provider honours. Without it: `files`, `emptyDir` and `initContainers`. */
  features?(ctx: Context): Promise<Feature[]>;
  /**
   * Begins to end the pod gracefully, killing what is left after `graceSeconds`, and keeps its logs and exit codes.
   * Returns at once; reports tell the rest. A repeat may bring the deadline forward, never back.
   * Without it a deleted pod goes straight to `deletePod`, and its exit codes are unknown.
   */
  stopPod?(pod: PodRef, graceSeconds: number, ctx: Context): Promise<void>;
  /** Takes renewed tokens and changed files, for queued pods too. May repeat what the pod already has. */
  updatePod?(pod: PodRef, update: PodUpdate, ctx: Context): Promise<void>;
  /**
   * Reports every pod of `ctx.owner` once, then each change, until `ctx.signal` aborts. It is called again if it ends
   * sooner. Without it the library polls `listPods`.
   */
  watchPods?(report: (report: PodReport) => void, ctx: Context): Promise<void>;
  /**
   * The backend's capacity and health. Asked every few seconds, so cache what is costly. Throwing counts as a problem.
   */
  nodeStatus?(ctx: Context): Promise<NodeStatus>;
  /**
   * A container's output, for `kubectl logs`. The library applies `limitBytes`, and destroys the stream when the reader
   * leaves.
   */
  logs?(pod: PodRef, container: string, options: LogOptions, ctx: Context): Promise<Readable>;
  /**
   * Runs a command inside a running container. Gives its exit code once all output is written; kills it if `ctx.signal`
   * aborts.
   */
  exec?(pod: PodRef, container: string, command: string[], streams: Streams, ctx: Context): Promise<number>;
  /** Joins the streams to a running container's own, until it ends or `ctx.signal` aborts. */
  attach?(pod: PodRef, container: string, streams: Streams, ctx: Context): Promise<void>;
  /** Opens one TCP connection to a port of the pod. Each direction can end on its own. */
  portForward?(pod: PodRef, port: number, ctx: Context): Promise<Duplex>;
  /**
   * Opens the stream that carries a pod's connections to and from the cluster, for a pod whose report has
   * `wantsNetwork`. It is opened again whenever it breaks. docs/network.md gives the protocol.
   */
  podNetwork?(pod: PodRef, ctx: Context): Promise<Duplex>;
  /** Makes empty storage for a claim. A repeat for the same UID must give the same handle, and keep the data. */
  createVolume?(claim: VolumeRequest, ctx: Context): Promise<CreatedVolume>;
  /**
   * Removes a volume and its data, and succeeds if it is already gone.
   * Throws `Waiting` while a pod still uses it, or the removal is under way.
   */
  deleteVolume?(volume: VolumeRef, ctx: Context): Promise<void>;
  /** Measured CPU and memory of the running pods of `ctx.owner`, for `kubectl top`. */
  stats?(ctx: Context): Promise<PodStats[]>;
  /** Every pod held, for all owners, for `podferry status`. It changes nothing, and works beside a running executor. */
  inventory?(): Promise<HeldPod[]>;
  /** The provider's own series in Prometheus's text format, added to `/metrics` of the executor and the node. */
  metrics?(signal: AbortSignal): Promise<string>;
  /** Releases the provider's own timers and sockets and leaves its pods running. Whoever made the provider calls it. */
  close?(): Promise<void>;
}

/**
 * The default export of a module that `podferry node` and `podferry executor` can load. `options` come from the
 * configuration file.
 */
export type ProviderFactory<Options = never> = (options: Options, logger: Logger) => Provider | Promise<Provider>;

/**
 * One finding of `podferry doctor`. A provider module adds its own by exporting
 * `doctor(options, logger, { apiServer, waitSeconds }): Promise<Finding[]>`. `apiServer` is the URL that pods will use,
 * if it is known, and `waitSeconds` how long the user will wait for a test job, if they said.
 */
export interface Finding {
  /** What was checked. */
  check: string;
  ok: boolean;
  /** What was seen. */
  detail: string;
  /** What to do about a failure. */
  fix?: string;
}
