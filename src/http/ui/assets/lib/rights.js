// What the user may do, as far as it decides what the console offers. The gateway checks each request itself.

import { session } from "./api.js";

/** @param {string} right */
const has = (right) => Boolean(session()?.rights?.includes(right));

export const isAdmin = () => has("admin");
export const mayAudit = () => has("audit");
export const mayCall = () => Boolean(session()?.may_call);
export const mayApprove = () => has("approve") || mayCall() || mayRunActions();
export const mayRunActions = () => Boolean(session()?.rights?.some((right) => right.startsWith("run.")));
export const mayManageKeys = () => /"@(wheel|key)"/.test(JSON.stringify(session()?.perms ?? []));
