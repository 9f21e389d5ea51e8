import { z } from 'zod';
import { optionSchemas } from '../common/option-schemas.js';
import { functionOption, loggerOption, objectWithMethods } from '../common/options.js';
import type { Logger, Provider } from '../provider/index.js';
import { type KubeClientOptions, kubeClientShape, kubeconfigOption } from './kube/client.js';
import { type NetworkOptions, networkOptionsSchema } from './network/options.js';
import { leaseSeconds, type NodeSettings, nodeSettingsShape } from './registration/settings.js';
import type { PodAmender } from './resolve/amender.js';
import { type AwsIdentityOptions, awsIdentitySchema } from './resolve/aws-identity.js';
import { type ServerOptions, serverOptionsSchema } from './server/options.js';

/**
 * The settings of a `VirtualNode`. All but `provider`, `logger` and `amendPod` are also the keys under `node` in the
 * configuration file.
 */
export interface VirtualNodeOptions extends KubeClientOptions, NodeSettings {
  provider: Provider;
  /** Default: silence. */
  logger?: Logger;
  amendPod?: PodAmender;
  /** Serve only the pods of these namespaces, with a Role in each. Default: all. */
  namespaces?: string[];
  /** Tells this cluster's work from another's on a shared backend. Default: the `default/kubernetes` Service's UID. */
  clusterId?: string;
  /** How pods reach the API server, where the cluster's service address is out of their reach. */
  podApiServer?: {
    host: string;
    /** Default 443. */
    port?: number;
    /** A PEM file that replaces `ca.crt` beside each pod's token. */
    caFile?: string;
    /** The same as PEM text. */
    ca?: string;
  };
  /** Add the AWS token volume and variables to pods that the identity webhook missed. Default false. */
  injectAwsIdentity?: boolean | AwsIdentityOptions;
  /** Run a pod that has no owner and `restartPolicy: Always` once, as if it said `Never`. Default false. */
  runOwnerlessPodsOnce?: boolean;
  /**
   * Lift the time limit with which pods tolerate an unreachable node, so that an outage of this process evicts none.
   * Default true, unless the provider says that its pods end with the process.
   */
  keepPodsThroughOutages?: boolean;
  /** The Lease's duration. A standby takes over when it has not been renewed for half as long. Default 40. */
  leaseSeconds?: number;
  /** Serve the claims of the StorageClass whose provisioner is `podferry/NAME`. Default false. */
  provisionVolumes?: boolean;
  network?: NetworkOptions;
  /** How often a provider without `watchPods` is asked for its pods. Default 1. */
  pollSeconds?: number;
  /** The deadline of each call to the provider, streams aside. Default 120. */
  providerTimeoutSeconds?: number;
  server?: ServerOptions;
}

const NAMESPACE = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;
const NO_NAMESPACES = 'expected a list of at least one namespace; to serve all of them, leave the key out';

/** The settings that are plain data. */
export const nodeOptionsSchema = z.strictObject({
  ...nodeSettingsShape,
  ...kubeClientShape,
  namespaces: z
    .array(z.string().regex(NAMESPACE, 'expected the name of a namespace'), NO_NAMESPACES)
    .min(1, NO_NAMESPACES)
    .optional(),
  clusterId: z.string().min(1).max(253).optional(),
  podApiServer: z
    .strictObject({
      host: optionSchemas.host,
      port: z.number().int().min(1).max(65535).default(443),
      caFile: z.string().min(1).optional(),
      ca: z.string().min(1).optional(),
    })
    .optional(),
  injectAwsIdentity: awsIdentitySchema.default(false),
  runOwnerlessPodsOnce: z.boolean().default(false),
  keepPodsThroughOutages: z.boolean().optional(),
  leaseSeconds,
  provisionVolumes: z.boolean().default(false),
  network: networkOptionsSchema.prefault({}),
  pollSeconds: z.number().positive().default(1),
  providerTimeoutSeconds: z.number().positive().default(120),
  server: serverOptionsSchema.prefault({}),
});

/** The settings as code may give them. */
export const virtualNodeSchema = nodeOptionsSchema.extend({
  provider: objectWithMethods<Provider>('createPod', 'deletePod', 'listPods'),
  logger: loggerOption.optional(),
  amendPod: functionOption<PodAmender>().optional(),
  kubeconfig: kubeconfigOption,
});

/** A node's settings, checked and with their defaults. */
export type NodeConfig = z.output<typeof virtualNodeSchema>;
