import { EventEmitter, once } from 'node:events';
import type { Duplex } from 'node:stream';
import type { DirectRoute, NetworkCall, Standing } from '../../common/network/protocol.js';
import { NetworkSession, type CallOutcome } from '../../common/network/session.js';
import type { Pod } from '../../provider/index.js';
import { type StandInCall, parseStandInCall } from './calls.js';

/** How long a pod's call waits for a stand-in that is reconnecting or being replaced. */
const STAND_IN_WAIT_MS = 30_000;

/** The session with one stand-in pod. */
interface StandInSession {
  uid: string;
  session: NetworkSession;
  resolvConf: string;
}

/** One pod on the cluster network, as the node sees it: the sessions with its runner and with its stand-in. */
export class Member {
  pod: Pod;
  runner: { session: NetworkSession; direct: DirectRoute } | undefined;
  standIn: StandInSession | undefined;
  standing: Standing = { is: 'waiting', message: 'the node has just started' };
  /** Its stand-in's, while that has one. */
  address: string | undefined;
  /** Whether the cluster could reach the pod when it was last reviewed. */
  isReachable: boolean | undefined;
  readonly #events = new EventEmitter().setMaxListeners(0);
  #ports: number[] = [];
  /** What the present runner session was last told. */
  #told: string | undefined;

  constructor(pod: Pod) {
    this.pod = pod;
  }

  attachRunner(session: NetworkSession, direct: DirectRoute): void {
    this.runner = { session, direct };
    this.#told = undefined;
    // While the runner is away, callers are refused and not left hanging.
    session.ended.addEventListener('abort', () => {
      if (this.runner?.session !== session) return;
      this.runner = undefined;
      this.listenOn([]).catch(() => undefined);
    });
  }

  attachStandIn(uid: string, socket: Duplex, resolvConf: string, onEnd: () => void): void {
    this.dropStandIn();
    const session = new NetworkSession(socket, 'node', (call) => this.#answerStandIn(parseStandInCall(call)));
    if (session.ended.aborted) return;
    this.standIn = { uid, session, resolvConf };
    session.ended.addEventListener('abort', () => {
      if (this.standIn?.session !== session) return;
      this.standIn = undefined;
      onEnd();
    });
    this.listenOn(this.#ports).catch(() => undefined);
  }

  dropStandIn(): void {
    const { standIn } = this;
    this.standIn = undefined;
    standIn?.session.close();
  }

  /** A stand-in that comes later is told too. */
  async listenOn(ports: number[]): Promise<void> {
    this.#ports = ports;
    await this.standIn?.session.call({ do: 'listen', ports });
  }

  /** A short gap then delays the pod's calls, where it would otherwise refuse them. */
  async awaitStandIn(): Promise<void> {
    if (this.standing.is !== 'waiting') return;
    await once(this.#events, 'settled', { signal: AbortSignal.timeout(STAND_IN_WAIT_MS) }).catch(() => undefined);
  }

  callStandIn(call: NetworkCall): Promise<CallOutcome> {
    if (!this.standIn || this.standing.is !== 'attached') throw new Error('the pod has no stand-in at present');
    return this.standIn.session.call(call);
  }

  setStanding(standing: Standing): void {
    this.standing = standing;
    if (standing.is !== 'waiting') this.#events.emit('settled');
    if (!this.runner || JSON.stringify(standing) === this.#told) return;
    this.#told = JSON.stringify(standing);
    // If this fails the session has ended, and the next one is told afresh.
    this.runner.session.call({ do: 'configure', standing }).catch(() => undefined);
  }

  /** Whatever a stand-in says, it reaches only its own pod. */
  async #answerStandIn(call: StandInCall): Promise<CallOutcome> {
    if (!this.runner || this.standing.is !== 'attached') throw new Error('the pod cannot be reached at present');
    return this.runner.session.call(call);
  }
}
