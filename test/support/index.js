export { startControlPlane } from '#lib/testing/cluster/control-plane.js';
export { findTool } from '#lib/testing/tools/index.js';
export * from './namespace.js';
export * from './pods.js';
export * from './ports.js';
export * from './shared.js';
export { together } from './together.js';
export * from './until.js';
