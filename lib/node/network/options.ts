import { z } from 'zod';

/** How the node's pods are connected to the cluster. */
export interface NetworkOptions {
  /** The network of pods without the annotation `podferry/network`. Default `host`. */
  mode?: 'host' | 'cluster';
  /** podferry's own image, which stand-in pods run. Setting it offers the cluster network. */
  standInImage?: string;
  /** The cluster's pod and Service ranges, as IPv4 CIDRs. A pod's connections to them go through its stand-in. */
  ranges?: string[];
  /** Where the node listens for stand-ins. Default 10251. */
  port?: number;
}

const range = z.cidrv4('expected an IPv4 range such as 10.96.0.0/12');

export const networkOptionsSchema = z
  .strictObject({
    mode: z.enum(['host', 'cluster']).default('host'),
    standInImage: z.string().regex(/^\S+$/, 'expected the name of an image').optional(),
    ranges: z.array(range).default([]),
    port: z.number().int().min(0).max(65535).default(10251),
  })
  .refine(({ mode, standInImage }) => mode === 'host' || standInImage !== undefined, {
    path: ['standInImage'],
    message: "the cluster network needs podferry's image",
  })
  .refine(({ standInImage, ranges }) => standInImage === undefined || ranges.length > 0, {
    path: ['ranges'],
    message: "the cluster network needs the cluster's pod and Service ranges",
  });

export type NetworkSettings = z.output<typeof networkOptionsSchema>;
