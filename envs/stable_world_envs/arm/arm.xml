<!-- A five-joint arm with a two-finger gripper, on a table. The base is at the origin and faces +x.
     With all joints at zero the upper arm is upright, the forearm level and the hand points down.
     kinematics.py repeats the link lengths. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <size memory="1M"/>
  <!-- Fixed, so that no factor moves the clipping planes. -->
  <statistic center="0.15 0 0.1" extent="0.8"/>

  <visual>
    <headlight ambient="0.42 0.42 0.42" diffuse="0.16 0.16 0.16" specular="0 0 0"/>
    <map znear="0.01" zfar="10"/>
  </visual>

  <asset>
    <!-- A faint chequer of 10 cm squares, by which the wrist camera can tell that it moves. -->
    <texture name="tiles" type="2d" builtin="checker" width="128" height="128"
             rgb1="1 1 1" rgb2="0.94 0.94 0.94"/>
    <material name="table" texture="tiles" texrepeat="20 20" specular="0"/>
    <material name="background" specular="0" emission="0.15"/>
    <material name="arm" specular="0.2"/>
    <material name="gripper" specular="0.1"/>
    <material name="object" specular="0.1" emission="0.1"/>
    <material name="motor" rgba="0.2 0.22 0.26 1" specular="0.2"/>
  </asset>

  <!-- Contact bits: 1 the table, 2 the object, 4 the base and upper arm, which stop the hand. -->
  <default>
    <geom contype="0" conaffinity="7" density="500" solref="0.01 1" solimp="0.95 0.99 0.001"/>
    <joint axis="0 1 0" damping="1.5" armature="0.02" frictionloss="0.05"/>
    <position kp="80" forcerange="-3 3" inheritrange="1"/>
    <default class="motor">
      <geom type="cylinder" material="motor"/>
    </default>
    <default class="link">
      <geom type="box" material="arm"/>
    </default>
    <default class="finger">
      <joint range="0 0.7" damping="0.15" armature="0.002" frictionloss="0"/>
      <geom type="box" size="0.011 0.005 0.04" material="gripper" friction="0.5"/>
    </default>
  </default>

  <worldbody>
    <light name="sun" directional="true" pos="0.15 0 1.5" specular="0.2 0.2 0.2"/>
    <camera name="overhead" fovy="36"/>
    <geom name="table" type="plane" size="2 2 4" material="table" contype="1" conaffinity="0"/>
    <geom name="wall" type="box" pos="-0.25 0 1" size="0.05 2 1" material="background"
          conaffinity="2"/>

    <body name="base">
      <geom class="motor" pos="0 0 0.012" size="0.062 0.012" contype="4" conaffinity="2"/>
      <body name="turret" gravcomp="1">
        <joint name="shoulder_pan" axis="0 0 1" range="-1.3 1.3"/>
        <geom type="cylinder" pos="0 0 0.052" size="0.044 0.028" material="arm"
              contype="4" conaffinity="2"/>
        <body name="upper_arm" pos="0 0 0.1" gravcomp="1">
          <joint name="shoulder_lift" range="-0.6 1.4"/>
          <geom class="motor" fromto="0 -0.036 0 0 0.036 0" size="0.032"
                contype="4" conaffinity="2"/>
          <geom class="link" pos="0 0 0.115" size="0.019 0.023 0.115" contype="4" conaffinity="2"/>
          <body name="forearm" pos="0 0 0.23" gravcomp="1">
            <joint name="elbow_flex" range="-1.3 1.3"/>
            <geom class="motor" fromto="0 -0.03 0 0 0.03 0" size="0.028"/>
            <geom class="link" pos="0.115 0 0" size="0.115 0.017 0.015"/>
            <body name="wrist" pos="0.23 0 0" gravcomp="1">
              <joint name="wrist_flex" range="-1.5 1.5"/>
              <geom class="motor" fromto="0 -0.023 0 0 0.023 0" size="0.022"/>
              <geom class="link" pos="0 0 -0.03" size="0.014 0.015 0.03"/>
              <body name="hand" pos="0 0 -0.06" gravcomp="1">
                <joint name="wrist_roll" axis="0 0 1" range="-1.6 1.6" damping="1"/>
                <geom name="palm" type="box" pos="0 0 -0.011" size="0.014 0.034 0.011"
                      material="motor"/>
                <site name="gripperframe" pos="0 0 -0.09" size="0.004" group="3"/>
                <camera name="wrist" pos="-0.06 0 -0.005" xyaxes="0 -1 0 0.88 0 0.47" fovy="80"/>
                <!-- The fingers lean inward, so that their tips meet at zero. -->
                <body name="left_finger" pos="0 0.026 -0.02" euler="-0.26 0 0" gravcomp="1">
                  <joint name="gripper" class="finger" axis="1 0 0"/>
                  <geom name="left_finger" class="finger" pos="0 0 -0.04"/>
                </body>
                <body name="right_finger" pos="0 -0.026 -0.02" euler="0.26 0 0" gravcomp="1">
                  <joint name="gripper_mirror" class="finger" axis="-1 0 0"/>
                  <geom name="right_finger" class="finger" pos="0 0 -0.04"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <equality>
    <joint joint1="gripper_mirror" joint2="gripper" solref="0.01 1" solimp="0.99 0.999 0.001"/>
  </equality>

  <actuator>
    <position name="shoulder_pan" joint="shoulder_pan"/>
    <position name="shoulder_lift" joint="shoulder_lift"/>
    <position name="elbow_flex" joint="elbow_flex"/>
    <position name="wrist_flex" joint="wrist_flex"/>
    <position name="wrist_roll" joint="wrist_roll"/>
    <position name="gripper" joint="gripper" kp="10" forcerange="-1.2 1.2"/>
  </actuator>
</mujoco>
