// On a real master, where a preview of the state `motd` waits for an approval.

import { browserTest, go, open, press, sees } from "./session.js";

browserTest("an approver reads the plan by groups of minions, and approves it", async (page) => {
  await open(page, "/ui/approvals");
  await go(page, "state.apply");
  const plan = page.getByRole("region", { name: "Plan" });
  await plan.getByText("1 would change").waitFor();
  await plan.getByText("would have been executed").waitFor();
  await plan.getByText("Nothing would change").first().waitFor();
  await press(page, "Approve");
  await sees(page, "Approved by admin");
});
