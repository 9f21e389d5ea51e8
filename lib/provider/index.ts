export * from './errors.js';
export type * from './pod.js';
export type * from './provider.js';
export type * from './report.js';
