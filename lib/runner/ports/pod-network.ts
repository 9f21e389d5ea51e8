import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { RunPlan } from '../../pod-dir/plan.js';
import type { Cause, Failure, PodEvent, ResolvedContainer, ResolvedPod } from '../../provider/index.js';
import type { ContainerNetwork } from '../process/launcher.js';
import type { PodSockets } from './pod-sockets.js';

/** Which of its addresses a pod is called on: probes and hooks use its IP, and port-forward its loopback. */
export type PodInterface = 'podIP' | 'loopback';

/** What a container needs in order to be on the pod's network. */
export type NetworkEntry = Omit<ContainerNetwork, 'podIP'>;

/** The network of one pod. */
export interface PodNetwork {
  /** The pod's IP. It has none until the network is open. */
  readonly address: string | undefined;
  /** Read once the network is open. */
  readonly enter: NetworkEntry;
  /** Returns when containers may start, `signal` aborts, or it has failed the pod. A rejection fails the pod too. */
  open(signal: AbortSignal): Promise<void>;
  /** Connects to a socket of this pod, and never to another's. */
  connect(port: number, at: PodInterface, signal: AbortSignal): Promise<Socket>;
  /** Changes a container before each start, such as to tell it where the API server is. */
  adapt?(container: ResolvedContainer): ResolvedContainer;
  /** Takes a stream that the executor has opened for the network's own use. */
  accept?(stream: Duplex): void;
  close(): Promise<void>;
}

/** What the runner gives a network. */
export interface NetworkContext {
  directory: string;
  plan: RunPlan;
  resolved: ResolvedPod;
  /** The compute node's address. */
  hostAddress: string;
  /** Goes before a command to run it as root of the pod's user namespace. Empty without containers. */
  asOwner: string[];
  sockets: PodSockets;
  /** Shows why the pod has not started, until `open` returns. */
  waiting(cause: Cause): void;
  event(event: PodEvent): void;
  /** Stops the pod and fails it. */
  fail(failure: Failure): void;
  /** Asks the executor to open a stream to the network. */
  wantStream(): void;
}
