import { setTimeout as sleep } from 'node:timers/promises';
import { isRunning, TimedOut } from '../bench/pod-view.js';
import { ended } from '../support/pods.js';
import { until } from '../support/until.js';

const GONE_POLL_MS = 500;

/** Takes pods through their plans as a user would, and keeps a record of what the API server showed of each. */
export class Workload {
  /**
   * A record of each pod that is through. `outcome` is the last copy before we deleted the pod, `vanished` says that
   * someone else did, `stuck` says where a wait ran out, and `shownJob` is the job that a failed pod names.
   */
  finished = [];

  constructor({ api, view, sandbox, limitMs, note }) {
    Object.assign(this, { api, view, sandbox, limitMs, note });
  }

  async run(plans, inFlight) {
    const queue = plans.entries();
    await Promise.all(
      Array.from({ length: inFlight }, async () => {
        let freed;
        for (const [index, plan] of queue) {
          const record = { index, plan, name: freed ?? `pod-${index}`, reusesName: freed !== undefined };
          await this.#live(record).catch((error) => {
            if (!(error instanceof TimedOut)) throw error;
            record.stuck = error.message;
          });
          this.finished.push(record);
          freed = plan.passesName && !record.stuck ? record.name : undefined;
        }
      }),
    );
  }

  async #live(record) {
    const {
      name,
      plan: { deletion, fate, seconds = 0 },
    } = record;
    record.uid = await this.#create(record);
    this.note(`created ${name} ${record.uid}, which ${deletion ? 'is ' : ''}${fate}`);
    const isThere = (pod) => pod?.uid === record.uid;
    const wait = (test) => this.view.wait(name, test, this.limitMs + seconds * 1000);
    if (!deletion?.early) {
      await wait(isThere);
      await wait((pod) => !isThere(pod) || ended(pod) || (deletion && isRunning(pod)));
    }
    await sleep(deletion?.afterMs ?? 0);
    const last = this.view.get(name);
    record.outcome = isThere(last) ? last : undefined;
    record.vanished = !deletion?.early && (!isThere(last) || last.deletionTimestamp !== undefined);
    if (record.outcome?.status.reason) record.shownJob = await this.#jobOf(name);
    this.note(`deleting ${name} ${record.uid}`);
    await this.#call('DELETE', `/${name}`, {
      preconditions: { uid: record.uid },
      gracePeriodSeconds: deletion?.forced ? 0 : undefined,
    });
    await this.#gone(name);
  }

  async #jobOf(name) {
    const { metadata } = await this.#call('GET', `/${name}`);
    return metadata?.annotations?.['podferry/job-id'];
  }

  /** Asks the API server itself: a watch that is behind shows a short-lived pod as absent while it is still there. */
  async #gone(name) {
    const deadline = Date.now() + this.limitMs;
    for (;;) {
      const pod = await this.#call('GET', `/${name}`);
      if (!pod.metadata) return;
      if (Date.now() > deadline) throw new TimedOut(`pod ${name} does not go, and is at ${JSON.stringify(pod.status)}`);
      await sleep(GONE_POLL_MS);
    }
  }

  async #create({ name, plan: { spec, annotations } }) {
    const { node, hostDir } = this.sandbox;
    const volumes = [{ name: 'host', hostPath: { path: hostDir } }];
    const placed = {
      nodeName: node,
      // The API server adds its five minutes for an outage, which the node has to lift.
      tolerations: [{ key: 'virtual-node.interlink/no-schedule', operator: 'Exists' }],
      restartPolicy: 'Never',
      terminationGracePeriodSeconds: 2,
    };
    const created = await this.#call('POST', '', {
      metadata: { name, annotations },
      spec: { ...spec, ...placed, volumes },
    });
    // A conflict means that an earlier try got through before the API server died.
    return (created.metadata ?? (await this.#call('GET', `/${name}`)).metadata).uid;
  }

  /** Tries until the API server answers. 404 and 409 are answers, and give an empty object. */
  #call(method, path, body) {
    let failure;
    return until(
      () => `the API server: ${failure.message}`,
      () =>
        this.api.json(method, this.view.path + path, body).catch((error) => {
          failure = error;
          return [404, 409].includes(error.status) && {};
        }),
      this.limitMs,
    );
  }
}
