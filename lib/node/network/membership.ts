import { isIPv4 } from 'node:net';
import { callerKey } from '../../common/network/caller-key.js';
import { type DirectTarget, NETWORK_VERSION, type Standing } from '../../common/network/protocol.js';
import { inRanges } from '../../common/network/ranges.js';
import { type NetworkSession, type CallOutcome, unknownCall } from '../../common/network/session.js';
import type { Logger, Pod, PodReport } from '../../provider/index.js';
import type { KubeClient } from '../kube/client.js';
import type { EventRecorder } from '../kube/events.js';
import type { RunnerCall } from './calls.js';
import { Member } from './member.js';
import { Policies } from './policies.js';
import { type ServiceEndpoint, ServiceEndpoints } from './service-endpoints.js';
import { ownerOf, standInLabels } from './stand-in-pod.js';
import { StandInServer, type StandInTaker } from './stand-in-server.js';
import { StandIns } from './stand-ins.js';

export interface MembershipOptions {
  nodeName: string;
  /** The node's, as stand-ins reach it. */
  ip: string;
  port: number;
  image: string;
  ranges: string[];
  namespaces?: string[];
  client: KubeClient;
  events: EventRecorder;
  logger: Logger;
  signal: AbortSignal;
  /** The status of this pod has to be derived again. */
  changed(uid: string): void;
}

/** In a cluster with both families, the first address can be the other one. */
function addressOf(standIn: Pod | undefined): string | undefined {
  return standIn?.status?.podIPs?.map(({ ip }) => ip).find(isIPv4);
}

/** Kubernetes also withdraws this when the stand-in's own node falls silent, long before it evicts the stand-in. */
function isReady(standIn: Pod | undefined): boolean {
  return standIn?.status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false;
}

function progressOf({ metadata, status }: Pod): string {
  const unscheduled = status?.conditions?.find((each) => each.type === 'PodScheduled' && each.status === 'False');
  const waiting = status?.containerStatuses?.[0]?.state?.waiting;
  const cause = unscheduled?.message ?? waiting?.message ?? waiting?.reason;
  const isRunning = status?.phase === 'Running' && !waiting;
  const state = isRunning ? 'has not reached the node: see its log' : `is starting${cause ? `: ${cause}` : ''}`;
  return `its stand-in pod ${metadata.name} ${state}`;
}

/** The pods that are on the cluster network: gives each a stand-in, and passes calls between the two. */
export class Membership {
  readonly policies: Policies;
  readonly #options: MembershipOptions;
  readonly #isInCluster: (address: string) => boolean;
  readonly #server: StandInServer;
  readonly #services: ServiceEndpoints;
  readonly #members = new Map<string, Member>();
  readonly #byAddress = new Map<string, Member>();
  #standIns: StandIns | undefined;
  #running: Promise<unknown> | undefined;

  constructor(options: MembershipOptions) {
    this.#options = options;
    this.policies = new Policies(standInLabels(options.nodeName));
    this.#isInCluster = inRanges(options.ranges);
    this.#services = new ServiceEndpoints(options);
    this.#server = new StandInServer(options.client, (uid) => this.#takerFor(uid));
  }

  async start(): Promise<void> {
    const { nodeName, ip, port, client, signal } = this.#options;
    const endpoint = JSON.stringify(await this.#server.start(nodeName, ip, port));
    this.#standIns = new StandIns({ ...this.#options, endpoint, onChange: (uid) => this.#review(uid) });
    const reviewAll = (): void => this.#members.forEach((_member, uid) => this.#review(uid));
    const watches = [this.#standIns.run(), this.#services.run(), this.policies.run(client, reviewAll, signal)];
    this.#running = Promise.all(watches);
  }

  /** Call it once the signal has aborted. Stand-ins stay, for the next process. */
  async stop(): Promise<void> {
    this.#server.stop();
    await this.#running;
  }

  /** Its labels may have changed. */
  update(pod: Pod): void {
    const member = this.#members.get(pod.metadata.uid);
    if (!member || member.pod === pod) return;
    member.pod = pod;
    this.#review(pod.metadata.uid);
  }

  forget(uid: string): void {
    const member = this.#members.get(uid);
    if (!member) return;
    this.#members.delete(uid);
    this.#setAddress(member, undefined);
    this.#standIns?.forget(member.pod);
    member.dropStandIn();
  }

  /** For a pod that has ended. */
  remove(pod: Pod): void {
    this.forget(pod.metadata.uid);
    this.#standIns?.remove(pod);
  }

  /** The report with the pod's present address. A pod that the cluster cannot reach is not ready. */
  amend(pod: Pod, report: PodReport): PodReport {
    if (report.podIP === undefined) return report;
    // The runner knows only the pod's first address, and the status may have a later one.
    const podIP = addressOf(this.#standIns?.of(pod)) ?? pod.status?.podIP ?? report.podIP;
    const isCutOff = this.#members.get(report.uid)?.isReachable === false;
    const containers = isCutOff ? report.containers.map((each) => ({ ...each, ready: false })) : report.containers;
    return { ...report, podIP, containers };
  }

  /** Answers a call of the pod's runner. */
  async answer(pod: Pod, session: NetworkSession, call: RunnerCall): Promise<CallOutcome> {
    if (call.do === 'join') return this.#join(pod, session, call);
    const member = this.#members.get(pod.metadata.uid);
    if (!member) throw new Error('the pod has not joined the cluster network');
    switch (call.do) {
      case 'listen':
        await member.listenOn(call.ports);
        return {};
      case 'resolve':
        await member.awaitStandIn();
        return member.callStandIn(call);
      case 'dial':
        return this.#dial(member, call);
      default:
        throw unknownCall(call);
    }
  }

  #join(pod: Pod, session: NetworkSession, { version, direct }: RunnerCall & { do: 'join' }): CallOutcome {
    if (version !== NETWORK_VERSION) throw new Error(`the node speaks version ${NETWORK_VERSION} of the network`);
    session.ended.throwIfAborted();
    const member = this.#members.get(pod.metadata.uid) ?? new Member(pod);
    this.#members.set(pod.metadata.uid, member);
    member.attachRunner(session, direct);
    this.#standIns?.want(pod);
    this.#review(pod.metadata.uid);
    return {};
  }

  async #dial(member: Member, { address, port, mayGoDirect }: RunnerCall & { do: 'dial' }): Promise<CallOutcome> {
    await member.awaitStandIn();
    const endpoints = mayGoDirect ? (this.#services.behind({ address, port }) ?? [{ address, port }]) : [];
    const chosen = endpoints[Math.floor(Math.random() * endpoints.length)];
    // A Service that also has pods elsewhere is left to the cluster, which spreads its load over all of them.
    const areAtSite = endpoints.every((endpoint) => this.#byAddress.has(endpoint.address));
    const direct = chosen && areAtSite ? await this.#directTarget(member, chosen) : undefined;
    return direct ? { direct } : member.callStandIn({ do: 'dial', address, port });
  }

  async #directTarget(caller: Member, { address, port }: ServiceEndpoint): Promise<DirectTarget | undefined> {
    const peer = this.#byAddress.get(address);
    await peer?.awaitStandIn();
    if (caller.standing.is !== 'attached' || peer?.standing.is !== 'attached' || !peer.runner) return undefined;
    const { direct } = peer.runner;
    return { address, port, route: { ...direct, key: callerKey(direct.key, caller.standing.address) } };
  }

  #takerFor(standInUid: string): StandInTaker | undefined {
    const standIn = this.#standIns?.withUid(standInUid);
    const uid = (standIn && ownerOf(standIn)?.uid) ?? '';
    const member = this.#members.get(uid);
    if (!member || this.#standIns?.of(member.pod) !== standIn || member.standing.is === 'barred') return undefined;
    return (socket, resolvConf) => {
      member.attachStandIn(standInUid, socket, resolvConf, () => this.#review(uid));
      this.#review(uid);
    };
  }

  /** Brings a pod's standing into line with its stand-in and the policies. */
  #review(uid: string): void {
    const member = this.#members.get(uid);
    if (!member || this.#options.signal.aborted) return;
    const before = {
      address: member.address,
      isReachable: member.isReachable,
      isBarred: member.standing.is === 'barred',
    };
    const standIn = this.#standIns?.of(member.pod);
    if (member.standIn?.uid !== standIn?.metadata.uid) member.dropStandIn();
    this.#setAddress(member, addressOf(standIn));
    const standing = this.#standingOf(member, standIn);
    member.setStanding(standing);
    const isBarred = standing.is === 'barred';
    if (isBarred) member.dropStandIn();
    if (isBarred || this.#standIns?.isListed) member.isReachable = !isBarred && isReady(standIn);
    if (isBarred && !before.isBarred)
      this.#warn(member, 'NetworkPolicy', `The pod's network is cut off: ${standing.message}`);
    if (before.address !== undefined && member.address !== before.address) {
      const message = `The pod has lost its stand-in, and with it the address ${before.address}. It will get a new one`;
      this.#warn(member, 'PodIPChanged', message);
    }
    if (member.isReachable !== before.isReachable || member.address !== before.address) this.#options.changed(uid);
  }

  #standingOf({ pod, address, standIn: connected }: Member, standIn: Pod | undefined): Standing {
    const waiting = (message: string): Standing => ({ is: 'waiting', message });
    const { ranges } = this.#options;
    if (this.policies.problem !== undefined) return waiting(this.policies.problem);
    const objection = this.policies.objection(pod);
    if (objection !== undefined) return { is: 'barred', message: objection };
    if (!standIn) return waiting(this.#standIns?.problemOf(pod) ?? 'its stand-in pod is being created');
    if (address === undefined || !connected) return waiting(progressOf(standIn));
    if (!this.#isInCluster(address)) return waiting(`its address ${address} is not in the node's network.ranges`);
    return { is: 'attached', address, ranges, resolvConf: connected.resolvConf };
  }

  #setAddress(member: Member, address: string | undefined): void {
    if (member.address !== undefined && this.#byAddress.get(member.address) === member)
      this.#byAddress.delete(member.address);
    member.address = address;
    if (address !== undefined) this.#byAddress.set(address, member);
  }

  #warn({ pod }: Member, reason: string, message: string): void {
    this.#options.events.onPod(pod, { type: 'Warning', reason, message });
  }
}
