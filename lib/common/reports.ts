import { isIP } from 'node:net';
import { z } from 'zod';
import type { Feature, NodeStatus, Pod, PodReport } from '../provider/index.js';
import { messageOf } from './logger.js';
import { isLabelKey } from './option-schemas.js';
import { describeIssue, suggestion } from './options.js';

const STATES = 'expected exactly one of waiting, running and terminated';
const MAX_PROBLEM_LENGTH = 300;
const MAX_DETAIL_LENGTH = 4096;

const withoutNulls = (object: object): object =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => value !== null && value !== undefined));

/** An object in which null means absent. Keys that it does not know are dropped: a newer executor may send them. */
const objectOf = (shape: z.ZodRawShape): z.ZodType<object> => z.object(shape).transform(withoutNulls);

function isTime(text: string): boolean {
  const year = new Date(text).getUTCFullYear();
  return year >= 1 && year <= 9999;
}

const text = z.string();
const name = z.string().min(1);
const flag = z.boolean().nullish();
/** A `Date` is taken too, since it would cross the link as its text. */
const time = z.preprocess(
  (value) => (value instanceof Date ? value.toJSON() : value),
  z.string('expected an RFC 3339 time').refine(isTime, 'expected an RFC 3339 time'),
);
const address = text.refine((ip) => ip === '' || isIP(ip) !== 0, 'expected an IP address');
const detailKey = text.refine(
  (key) => isLabelKey(`podferry/${key}`),
  'expected a key of at most 63 letters, digits, "-", "_" and "."',
);
const details = z.record(detailKey, text.max(MAX_DETAIL_LENGTH).nullish()).transform(withoutNulls);
const cause = { reason: text, message: text };
const event = objectOf({
  ...cause,
  type: z.enum(['Normal', 'Warning']),
  container: text.nullish(),
  sequence: z.number(),
});

/** `minor` marks the fields that decide nothing about how a pod ends. */
function reportSchemaWith(minor: (schema: z.ZodType) => z.ZodType): z.ZodType<object> {
  const note = minor(text);
  const termination = objectOf({
    exitCode: z.int32(),
    reason: note,
    message: note,
    startedAt: minor(time),
    finishedAt: minor(time),
  });
  const states = {
    waiting: objectOf({ reason: note, message: note }).nullish(),
    running: objectOf({ startedAt: minor(time) }).nullish(),
    terminated: termination.nullish(),
  };
  const container = objectOf({
    name: text,
    state: z
      .object(states, STATES)
      .transform(withoutNulls)
      .refine((state) => Object.keys(state).length === 1, STATES),
    lastTermination: minor(termination),
    restartCount: minor(z.int32().min(0)),
    started: flag,
    ready: flag,
    image: note,
    imageID: note,
  });
  return objectOf({
    uid: name,
    namespace: name,
    name,
    containers: z.array(container),
    unknown: flag,
    id: note,
    details: minor(details),
    host: note,
    podIP: minor(address),
    wantsNetwork: flag,
    waiting: minor(objectOf(cause)),
    failure: objectOf({ ...cause, disruption: flag }).nullish(),
    done: flag,
    events: minor(z.array(event)),
  });
}

/** A valid `PodReport`. */
export const reportSchema = reportSchemaWith((schema) => schema.nullish());
const forgivingSchema = reportSchemaWith((schema) => schema.nullish().catch(undefined));

/** What came of checking one report. */
export interface CheckedReport {
  /**
   * Safe to act on. A report that cannot be trusted becomes one that says `unknown`. Undefined if it is not clear which
   * pod was meant: a list with such a report cannot show that any pod is absent.
   */
  report: PodReport | undefined;
  /** One short sentence that names the field and what was expected. */
  problem: string | undefined;
}

type PodLookup = (uid: string) => Pod | undefined;

const complaint = (about: string, fault: string): string =>
  `the provider's ${about} is not valid: ${fault}`.slice(0, MAX_PROBLEM_LENGTH);

function unknownState(value: unknown, podOf: PodLookup): PodReport | undefined {
  const uid = z.object({ uid: name }).safeParse(value).data?.uid;
  if (uid === undefined) return undefined;
  const names = z.object({ namespace: name, name }).safeParse(podOf(uid)?.metadata ?? value).data;
  return names && { uid, ...names, containers: [], unknown: true };
}

/** Holds a report's containers against the pod's, and drops those that the pod does not have. */
function matched(report: PodReport, { spec }: Pod): { report: PodReport; fault?: string } {
  const { initContainers = [], containers, ephemeralContainers = [] } = spec;
  const names = [...initContainers, ...containers, ...ephemeralContainers].map((container) => container.name);
  const reported = report.containers.map((container) => container.name);
  const fits = (each: string, index: number): boolean => names.includes(each) && reported.indexOf(each) === index;
  const stray = reported.find((each, index) => !fits(each, index));
  if (stray !== undefined) {
    const kept = report.containers.filter((container, index) => fits(container.name, index));
    const fault = names.includes(stray)
      ? 'is reported twice'
      : `is not a container of the pod; ${suggestion(stray, names)}`;
    return { report: { ...report, containers: kept }, fault: `containers: "${stray.slice(0, 63)}" ${fault}` };
  }
  const started = report.containers.filter(({ state }) => !('waiting' in state)).map((container) => container.name);
  const skipped = initContainers.find((container) => !reported.includes(container.name));
  if (!skipped || !containers.some((container) => started.includes(container.name))) return { report };
  return { report, fault: `containers: expected the init container "${skipped.name}" too, since it runs first` };
}

function check(value: unknown, podOf: PodLookup): CheckedReport {
  const { data, error } = reportSchema.safeParse(value);
  const usable = (data ?? forgivingSchema.safeParse(value).data) as PodReport | undefined;
  const pod = usable && podOf(usable.uid);
  const match = pod && matched(usable, pod);
  const fault = error ? describeIssue(error) : match?.fault;
  return {
    report: match?.report ?? usable ?? unknownState(value, podOf),
    problem: fault && complaint('report', fault),
  };
}

/** Checks whatever a provider gave as a report, and never throws. With `podOf` it checks the containers' names too. */
export function checkReport(value: unknown, podOf: PodLookup = () => undefined): CheckedReport {
  try {
    return check(value, podOf);
  } catch (error) {
    return { report: undefined, problem: complaint('report', `reading it threw: ${messageOf(error)}`) };
  }
}

/** The `known` features that a provider named, and what is wrong with the first other. Throws if it gave no list. */
export function checkFeatures(value: unknown, known: readonly Feature[]): { features: Feature[]; problem?: string } {
  const { data: named } = z.array(text).safeParse(value);
  if (!named) throw new Error(complaint('list of features', 'expected an array of strings'));
  const isKnown = (feature: string): feature is Feature => known.includes(feature as Feature);
  const features = named.filter(isKnown);
  const stray = named.find((feature) => !isKnown(feature));
  if (stray === undefined) return { features };
  return { features, problem: complaint('list of features', `"${stray}" is unknown; ${suggestion(stray, known)}`) };
}

/** A valid `NodeStatus`. */
export const nodeStatusSchema = objectOf({
  capacity: z.record(text, z.union([text, z.number().transform(String)])).nullish(),
  problem: text.nullish(),
});

/** Checks what a provider gave as its status. Throws, naming the field, if it is not one. */
export function checkNodeStatus(value: unknown): NodeStatus {
  const { data, error } = nodeStatusSchema.safeParse(value ?? {});
  if (error) throw new Error(complaint('node status', describeIssue(error)));
  return data;
}
