import { type FSWatcher, watch } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { AllocationClock } from './allocation-clock.js';
import { fits, sumOf } from './amounts.js';
import { namesWith, offerOf, type PoolFolder } from './format.js';
import type { AllocationPlan, End, Taker, Ticket } from './records.js';
import { Step, stoppingMs } from './step.js';

/** File notifications do not cross a network file system. */
const LOOK_EVERY_MS = 500;
/** Slurm signals the steps and the agent of an ending job at nearly the same time, in no fixed order. */
const SIGNAL_LAG_MS = 1000;
/** How long a group's allocation waits for tickets that the file system may not show yet. */
const GATHER_MS = 5000;
/** An idle agent that is still there so long after it should have returned hangs on the shared file system. */
const HUNG_MS = 30_000;

interface Offer {
  name: string;
  offer: string;
  ticket: Ticket;
}

const complain = (error: unknown): void => console.error(`podferry: ${(error as Error).message}`);

/** Runs inside an allocation. It takes the tickets that fit, runs each as a step, and returns when it is idle. */
export class Agent {
  readonly #folder: PoolFolder;
  readonly #allocation: string;
  readonly #plan: AllocationPlan;
  readonly #clock: AllocationClock;
  /** By the ticket's name. */
  readonly #steps = new Map<string, Step>();
  /** Offers that this agent may have taken without learning so, through an error of the file system. */
  readonly #uncertain = new Set<string>();
  /** Of steps that have ended, and whose end is still to be recorded. */
  readonly #unrecorded = new Set<Promise<void>>();
  #wake = new AbortController();
  #isNew = true;
  #isEnding = false;
  /** Slurm starts no more steps in this allocation. */
  #isSpent = false;
  #busyAt = Date.now();

  constructor(folder: PoolFolder, allocation: string, plan: AllocationPlan) {
    this.#folder = folder;
    this.#allocation = allocation;
    this.#plan = plan;
    this.#clock = new AllocationClock(plan);
  }

  async run(): Promise<void> {
    const watcher = this.#watch();
    this.#clock.keepUp();
    // On a timer of its own, since a look at the folder may hang.
    setInterval(() => this.#keepTime(), LOOK_EVERY_MS).unref();
    for (let isDone = false; !isDone && !this.#isEnding;) {
      this.#wake = new AbortController();
      isDone = await this.#look().catch((error: unknown) => {
        // The folder may come back, but nothing is gained by waiting for it with no pod.
        const hasGivenUp = this.#idleMs() > Math.max(this.#plan.idleSeconds * 1000, GATHER_MS);
        if (hasGivenUp) complain(error);
        return hasGivenUp;
      });
      if (!isDone) await sleep(LOOK_EVERY_MS, undefined, { signal: this.#wake.signal }).catch(() => undefined);
    }
    watcher?.close();
    await Promise.all(this.#unrecorded);
    await this.#folder.jobs.write(`${this.#allocation}.closed`).catch(complain);
  }

  /** Slurm is ending the allocation. Its state then tells how the steps ended, so theirs are not recorded. */
  end(): void {
    this.#isEnding = true;
    this.#wake.abort();
  }

  /** Slurm says that the end is near, which it may be sooner than was known. */
  warn(): void {
    void this.#clock.ask();
  }

  #watch(): FSWatcher | undefined {
    try {
      const watcher = watch(this.#folder.tickets.path, (_event, file) => {
        if (/\.(ticket|cancel)$/.test(file ?? '')) this.#wake.abort();
      });
      return watcher.on('error', () => watcher.close());
    } catch {
      return undefined;
    }
  }

  #keepTime(): void {
    this.#clock.keepUp();
    for (const step of this.#steps.values()) if (step.isNearLimit(this.#clock.endsAt)) step.warn();
    // An ordinary exit would wait for the thread that hangs.
    if (this.#idleMs() > this.#plan.idleSeconds * 1000 + HUNG_MS) process.kill(process.pid, 'SIGKILL');
  }

  #idleMs(): number {
    return this.#steps.size > 0 ? 0 : Date.now() - this.#busyAt;
  }

  /** True when the allocation is no longer needed. */
  async #look(): Promise<boolean> {
    const { group, idleSeconds } = this.#plan;
    const files = await this.#folder.tickets.names();
    for (const [name, step] of this.#steps) {
      await step.follow(files);
      if (files.has(`${name}.cancel`)) step.cancel();
    }
    if (this.#isSpent) return this.#steps.size === 0;

    const offers = await this.#offers(files);
    if (!group) await this.#startThoseThatFit(offers);
    else if (!this.#isNew) await this.#replaceMembers(offers, group.size);
    else if (!(await this.#startTogether(offers, group.size))) return this.#idleMs() > GATHER_MS;
    if (this.#isNew) await this.#folder.jobs.write(`${this.#allocation}.ready`).catch(complain);
    this.#isNew = false;

    if (this.#steps.size > 0) return false;
    // Pods that this allocation cannot serve may be waiting for its place among the pool's jobs.
    const isInTheWay =
      offers.some(({ ticket }) => !this.#clock.hasTimeFor(ticket)) ||
      (await this.#folder.jobs.read(this.#allocation, 'yield')) !== undefined;
    return isInTheWay || this.#idleMs() >= idleSeconds * 1000;
  }

  /** The open tickets that are meant for an allocation like this one, oldest first. */
  async #offers(files: Set<string>): Promise<Offer[]> {
    const { key, group } = this.#plan;
    const offers: Offer[] = [];
    for (const name of namesWith('.ticket', files)) {
      const { offer } = offerOf(name, files);
      const isOpen = !files.has(`${offer}.taken`) && !files.has(`${name}.cancel`) && !this.#steps.has(name);
      if (!isOpen && !this.#uncertain.has(offer)) continue;
      const ticket = await this.#folder.tickets.read(name, 'ticket');
      if (ticket?.key === key && (!group || fits(ticket.needs, group.place))) offers.push({ name, offer, ticket });
    }
    return offers;
  }

  async #take({ offer }: Offer): Promise<boolean> {
    this.#uncertain.add(offer);
    const isWon = await this.#folder.tickets.write(`${offer}.taken`, { allocation: this.#allocation } satisfies Taker);
    this.#uncertain.delete(offer);
    return isWon;
  }

  async #startThoseThatFit(offers: Offer[]): Promise<void> {
    let inUse = sumOf([...this.#steps.values()].map(({ ticket }) => ticket.needs));
    for (const offer of offers) {
      const withIt = sumOf([inUse, offer.ticket.needs]);
      // No allocation has more time than a new one.
      const hasTime = this.#isNew || this.#clock.hasTimeFor(offer.ticket);
      const isSuitable = hasTime && !this.#isEnding && fits(withIt, this.#plan.room);
      if (!isSuitable || !(await this.#take(offer))) continue;
      this.#start(offer);
      inUse = withIt;
    }
  }

  /** Lets pods join the members that still run. Enough pods for a whole group start together, in another allocation. */
  async #replaceMembers(offers: Offer[], size: number): Promise<void> {
    if (offers.length >= size) return;
    for (const offer of offers) {
      const hasPlace = this.#steps.size > 0 && this.#steps.size < size;
      const hasTime = this.#clock.endsAt - Date.now() > stoppingMs(offer.ticket);
      if (hasPlace && hasTime && !this.#isEnding && (await this.#take(offer))) this.#start(offer);
    }
  }

  /** Starts so many pods, or none. */
  async #startTogether(offers: Offer[], size: number): Promise<boolean> {
    if (offers.length < size) return false;
    const taken: Offer[] = [];
    for (const offer of offers.slice(0, size)) {
      // In the same order everywhere, so that of two agents one gets all.
      if (!(await this.#take(offer))) break;
      taken.push(offer);
      this.#uncertain.add(offer.offer);
    }
    for (const offer of taken) {
      if (taken.length === size) this.#start(offer);
      else await this.#folder.tickets.write(`${offer.offer}.returned`);
      this.#uncertain.delete(offer.offer);
    }
    return taken.length === size;
  }

  #start({ name, offer, ticket }: Offer): void {
    const step = new Step(offer, ticket, this.#plan, this.#folder.tickets);
    this.#steps.set(name, step);
    void step.run().then(async (state) => {
      // Preemption with a grace time signals only the steps, and brings the end forward.
      if (await step.wasToldToEnd()) await this.#clock.ask();
      this.#steps.delete(name);
      this.#isSpent ||= state === undefined;
      this.#busyAt = Date.now();
      const recording = this.#record(offer, state).finally(() => this.#unrecorded.delete(recording));
      this.#unrecorded.add(recording);
      this.#wake.abort();
    });
  }

  /** Keeps trying while the allocation has other work. After that, the allocation's end stands for the step's. */
  async #record(offer: string, state: string | undefined): Promise<void> {
    const end: End = { state, at: Date.now() };
    const file = state === undefined ? `${offer}.returned` : `${offer}.end`;
    for (;;) {
      await sleep(SIGNAL_LAG_MS);
      if (this.#isEnding) return;
      try {
        await this.#folder.tickets.write(file, end);
        return;
      } catch (error) {
        if (this.#idleMs() > this.#plan.idleSeconds * 1000) return complain(error);
      }
    }
  }
}
