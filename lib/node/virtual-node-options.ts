import { z } from 'zod';
import { type KubeClientOptions, kubeClientShape } from './kube/client.js';
import { type NodeSettings, nodeSettingsShape } from './registration/settings.js';
import type { Logger, Provider } from '../provider/index.js';
import type { PodAmender } from './resolve/amender.js';
import { type ServerOptions, serverOptionsSchema } from './server/options.js';

/** The settings of a `VirtualNode`. All but `provider`, `logger` and `amendPod` are also the keys under `node` in the configuration file. */
export interface VirtualNodeOptions extends KubeClientOptions, NodeSettings {
  provider: Provider;
  /** Default: silence. */
  logger?: Logger;
  amendPod?: PodAmender;
  /** Serve only the pods of these namespaces, with a Role in each. Default: all. */
  namespaces?: string[];
  /** Tells this cluster's work from another's on a shared backend. Default: the UID of the `default/kubernetes` Service. */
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
  /** Add the AWS token volume and variables to pods that the identity webhook skipped. Default false. */
  injectAwsIdentity?: boolean;
  /** Run a pod that has no owner and `restartPolicy: Always` once, as if it said `Never`. Default false. */
  runOwnerlessPodsOnce?: boolean;
  /** How often a provider without `watchPods` is asked for its pods. Default 1. */
  pollSeconds?: number;
  /** The deadline of each call to the provider, streams aside. Default 120. */
  providerTimeoutSeconds?: number;
  server?: ServerOptions;
}

/** The settings that are plain data. */
export const nodeOptionsSchema = z.strictObject({
  ...nodeSettingsShape,
  ...kubeClientShape,
  namespaces: z
    .array(z.string().regex(/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/, 'expected the name of a namespace'))
    .min(1)
    .optional(),
  clusterId: z.string().min(1).max(253).optional(),
  podApiServer: z
    .strictObject({
      host: z.string().regex(/^[\w.:-]+$/, 'expected a host name or an IP address, without a scheme'),
      port: z.number().int().min(1).max(65535).default(443),
      caFile: z.string().min(1).optional(),
      ca: z.string().min(1).optional(),
    })
    .optional(),
  injectAwsIdentity: z.boolean().default(false),
  runOwnerlessPodsOnce: z.boolean().default(false),
  pollSeconds: z.number().positive().default(1),
  providerTimeoutSeconds: z.number().positive().default(120),
  server: serverOptionsSchema.prefault({}),
});
