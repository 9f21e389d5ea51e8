import type { Duplex, Readable } from 'node:stream';
import { z } from 'zod';
import { nodeStatusSchema, reportSchema } from '../common/reports.js';
import type { Context, PodRef, PodReport, Provider, Streams } from '../provider/index.js';
import { contentBytes, decodeVolume, encodeVolume } from './content.js';
import {
  createdVolumeSchema,
  logOptionsSchema,
  nameSchema,
  podRefSchema,
  podStatsSchema,
  podUpdateSchema,
  resolvedPodSchema,
  volumeRefSchema,
  volumeRequestSchema,
  wantedStreamsSchema,
} from './schemas.js';

type MethodName = Exclude<keyof Provider, 'podsOutliveNode'>;
type ArgumentsOf<Name extends MethodName> = Parameters<Required<Provider>[Name]>;
export type WantedStreams = z.input<typeof wantedStreamsSchema>;

/**
 * How a method travels. A `call` shares a request with others, and a `watch` has one to itself. The rest take a
 * WebSocket each: for a stream that is the result (`readable`, `duplex`), or for the caller's streams (`command`).
 */
export type MethodTransport = 'call' | 'watch' | 'readable' | 'duplex' | 'command';

/** What the executor gives a method that travels in a batch. */
export interface BatchEnd {
  report(report: PodReport): void;
  noteDeletion(uid: string): void;
  /** Whether a deletion that was asked for after this call has arrived before it, on another connection. */
  isOvertaken(uid: string): boolean;
}

/** What the executor gives a method that has a WebSocket. */
export interface SocketEnd {
  streams(wanted: WantedStreams): Streams;
  /** Carries a log or a connection until it has ended or the caller has gone. */
  relay(source: Readable, sink?: Duplex): Promise<void>;
}

interface Row<Name extends MethodName, Params extends z.ZodType, T extends MethodTransport> {
  transport: T;
  params: Params;
  /** Default: the method gives nothing. */
  result?: z.ZodType;
  /** What `RemoteProvider` holds the result to, where that is less than `result`. */
  accepted?: z.ZodType;
  /** What the executor logs when the call has succeeded. */
  milestone?: string;
  /** The size of the content that the call carries, where that can be large. */
  bytes?(...args: ArgumentsOf<Name>): number;
  /** On the node: the arguments as they travel. */
  send(...args: ArgumentsOf<Name>): z.input<Params>;
  /** On the executor: makes the call. The provider has been seen to have the method. */
  invoke(
    provider: Required<Provider>,
    params: z.input<Params>,
    ctx: Context,
    end: T extends 'call' | 'watch' ? BatchEnd : SocketEnd,
  ): Promise<unknown>;
}

/** A row of the table, without the types that tie its parts together. */
export interface Method<Name extends MethodName = MethodName> {
  name: Name;
  transport: MethodTransport;
  params: z.ZodType;
  result?: z.ZodType;
  accepted?: z.ZodType;
  milestone?: string;
  bytes?(...args: unknown[]): number;
  send(...args: unknown[]): unknown;
  invoke(provider: Required<Provider>, params: unknown, ctx: Context, end: BatchEnd | SocketEnd): Promise<unknown>;
}

const method = <Name extends MethodName, Params extends z.ZodType, T extends MethodTransport>(
  name: Name,
  row: Row<Name, Params, T>,
): Method<Name> => ({ name, ...row });

/** A `ResolvedPod` is a `PodRef` too, and its secrets must not travel with every call. */
const refOnly = ({ uid, namespace, name, pod }: PodRef): PodRef => ({ uid, namespace, name, pod });

const wantedOf = ({ stdin, stdout, stderr, resize }: Streams): WantedStreams => ({
  stdin: Boolean(stdin),
  stdout: Boolean(stdout),
  stderr: Boolean(stderr),
  tty: Boolean(resize),
});

export const wireReportSchema = reportSchema.meta({ id: 'PodReport' });
const noParams = { params: z.object({}), send: () => ({}) };
const podParams = z.object({ pod: podRefSchema });
const containerParams = podParams.extend({ container: nameSchema });

/** Every method that crosses the link. A row here is all that the client, the executor and OpenAPI need. */
export const METHODS = [
  method('createPod', {
    transport: 'call',
    params: z.object({ pod: resolvedPodSchema }),
    milestone: 'took a pod',
    bytes: (pod) => contentBytes(pod.volumes, [...pod.initContainers, ...pod.containers]),
    send: (pod) => ({ pod: { ...pod, volumes: pod.volumes.map(encodeVolume) } }),
    async invoke(provider, { pod }, ctx, end) {
      if (end.isOvertaken(pod.uid)) throw new Error('the pod has been deleted');
      await provider.createPod({ ...pod, volumes: pod.volumes.map(decodeVolume) }, ctx);
    },
  }),
  method('deletePod', {
    transport: 'call',
    params: podParams,
    milestone: 'deleted a pod',
    send: (pod) => ({ pod: refOnly(pod) }),
    invoke(provider, { pod }, ctx, end) {
      end.noteDeletion(pod.uid);
      return provider.deletePod(pod, ctx);
    },
  }),
  method('listPods', {
    transport: 'call',
    params: z.object({ handedOver: z.array(podRefSchema) }),
    result: z.array(wireReportSchema),
    // The node checks each report on its own, so that a bad one troubles only its pod.
    accepted: z.array(z.unknown()),
    send: ({ handedOver }) => ({
      handedOver: handedOver.map(({ uid, namespace, name }) => ({ uid, namespace, name })),
    }),
    invoke: (provider, { handedOver }, ctx) => provider.listPods({ ...ctx, handedOver }),
  }),
  method('features', {
    transport: 'call',
    ...noParams,
    result: z.array(z.string()),
    invoke: (provider, _params, ctx) => provider.features(ctx),
  }),
  method('backendId', {
    transport: 'call',
    ...noParams,
    result: z.string().min(1),
    invoke: (provider, _params, ctx) => provider.backendId(ctx),
  }),
  method('stopPod', {
    transport: 'call',
    params: podParams.extend({ graceSeconds: z.number() }),
    milestone: 'is stopping a pod',
    send: (pod, graceSeconds) => ({ pod: refOnly(pod), graceSeconds }),
    invoke: (provider, { pod, graceSeconds }, ctx) => provider.stopPod(pod, graceSeconds, ctx),
  }),
  method('updatePod', {
    transport: 'call',
    params: podParams.extend({ update: podUpdateSchema }),
    bytes: (_pod, update) => contentBytes(update.volumes, update.containers),
    send: (pod, update) => ({ pod: refOnly(pod), update: { ...update, volumes: update.volumes.map(encodeVolume) } }),
    invoke: (provider, { pod, update }, ctx) =>
      provider.updatePod(pod, { ...update, volumes: update.volumes.map(decodeVolume) }, ctx),
  }),
  method('watchPods', {
    transport: 'watch',
    ...noParams,
    invoke: (provider, _params, ctx, end) => provider.watchPods((report) => end.report(report), ctx),
  }),
  method('nodeStatus', {
    transport: 'call',
    ...noParams,
    result: nodeStatusSchema.meta({ id: 'NodeStatus' }),
    invoke: async (provider, _params, ctx) => (await provider.nodeStatus(ctx)) ?? {},
  }),
  method('stats', {
    transport: 'call',
    ...noParams,
    result: z.array(podStatsSchema),
    invoke: (provider, _params, ctx) => provider.stats(ctx),
  }),
  method('createVolume', {
    transport: 'call',
    params: z.object({ claim: volumeRequestSchema }),
    result: createdVolumeSchema,
    send: (claim) => ({ claim }),
    invoke: (provider, { claim }, ctx) => provider.createVolume(claim, ctx),
  }),
  method('deleteVolume', {
    transport: 'call',
    params: z.object({ volume: volumeRefSchema }),
    send: (volume) => ({ volume }),
    invoke: (provider, { volume }, ctx) => provider.deleteVolume(volume, ctx),
  }),
  method('logs', {
    transport: 'readable',
    params: containerParams.extend({ options: logOptionsSchema }),
    send: (pod, container, options) => ({ pod: refOnly(pod), container, options }),
    invoke: async (provider, { pod, container, options }, ctx, end) =>
      end.relay(await provider.logs(pod, container, options, ctx)),
  }),
  method('exec', {
    transport: 'command',
    params: containerParams.extend({ command: z.array(z.string()).min(1), wanted: wantedStreamsSchema }),
    result: z.number().int(),
    send: (pod, container, command, streams) => ({ pod: refOnly(pod), container, command, wanted: wantedOf(streams) }),
    invoke: (provider, { pod, container, command, wanted }, ctx, end) =>
      provider.exec(pod, container, command, end.streams(wanted), ctx),
  }),
  method('attach', {
    transport: 'command',
    params: containerParams.extend({ wanted: wantedStreamsSchema }),
    send: (pod, container, streams) => ({ pod: refOnly(pod), container, wanted: wantedOf(streams) }),
    invoke: (provider, { pod, container, wanted }, ctx, end) =>
      provider.attach(pod, container, end.streams(wanted), ctx),
  }),
  method('portForward', {
    transport: 'duplex',
    params: podParams.extend({ port: z.number().int().min(1).max(65535) }),
    send: (pod, port) => ({ pod: refOnly(pod), port }),
    async invoke(provider, { pod, port }, ctx, end) {
      const socket = await provider.portForward(pod, port, ctx);
      await end.relay(socket, socket);
    },
  }),
  method('podNetwork', {
    transport: 'duplex',
    params: podParams,
    send: (pod) => ({ pod: refOnly(pod) }),
    async invoke(provider, { pod }, ctx, end) {
      const stream = await provider.podNetwork(pod, ctx);
      await end.relay(stream, stream);
    },
  }),
] as const;

/** The methods that travel in batches, and those that take a WebSocket each. */
export const BATCH_METHODS: Method[] = METHODS.filter(({ transport }) => transport === 'call' || transport === 'watch');
export const SOCKET_METHODS: Method[] = METHODS.filter((each) => !BATCH_METHODS.includes(each));
